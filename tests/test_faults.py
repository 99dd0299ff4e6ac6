"""What can go wrong on one machine. The same command again must always finish the job."""

import json
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from cluster import UNSHARE, can_isolate
from dcae_core import presets
from dcae_core.metrics import CurvePoint
from dcae_platform.placement import Request
from dcae_platform.records.trial import TrialResult
from dcae_platform.run.monitor import Monitor
from dcae_platform.run.preparation import prepare
from dcae_platform.study import Ablation
from dcae_platform.tracking import store
from dcae_platform.tracking.runs import Tracker
from doubles import unforked
from faults import METRONOME, after, command_of, logged, most_lost
from forked import Forked
from studies import planned
from support import (
    LOOPBACK,
    ONE_CORE,
    answers,
    family,
    kill_tree,
    listening,
    mlflow_runs,
    refusal,
    rows_of,
    run,
    unaided,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("blank_plots")

EVERY_STEP = {"DCAE_CHECKPOINT_SECONDS": "0"}
HELD = ("--seeds", 1, "--set", "method.fate=held")
# A driver to which each new result is "not found" for its first two seconds
ON_NFS = """
import pathlib, time
started, read = time.time(), pathlib.Path.read_bytes

def stale(path):
    if path.name == "result.json" and max(started, time.time() - 2) < path.stat().st_mtime:
        raise FileNotFoundError
    return read(path)

pathlib.Path.read_bytes = stale
"""


def steps_logged(client, run):
    return sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss/depth"))


def test_lack_of_memory_fails_one_trial_and_a_damaged_checkpoint_only_costs_its_steps(streets, tmp_path):
    command, out = command_of("fates", streets, tmp_path, "--seeds", 1, steps=6, pause_s=0), tmp_path / "out"
    assert "2 of the runs failed" in refusal(*command, env=os.environ | EVERY_STEP)
    status = run("dcae", "status", "--out", out).stdout
    assert all(part in status for part in ("1 complete, 2 failed", "allocate memory", "worker died 3 times"))
    assert [child.info.status for child in mlflow_runs(out, "fates")[2]].count("FAILED") == 2

    sound, greedy, _ = (out / "trials" / row["trial_id"] for row in rows_of(out, "fates"))
    first, before = rows_of(out, "fates")[0], len(logged(tmp_path))
    for path in (greedy / "resume.safetensors", sound / "result.json"):
        path.write_bytes(path.read_bytes()[:100])
    (greedy / ".resume.safetensors.0.partial").touch()
    (tmp_path / "cured").touch()
    run(*after(ON_NFS, command, tmp_path), *ONE_CORE)
    assert len(logged(tmp_path)) - before == 6 + 6 + 4  # The third goes on from its checkpoint.
    assert rows_of(out, "fates")[0]["frame_scores"] == first["frame_scores"]
    client, _, children = mlflow_runs(out, "fates")
    assert [(c.info.status, steps_logged(client, c)) for c in children] == [
        ("FINISHED", [1, 2, 3, 4, 5, 6])
    ] * 3
    assert len(list(out.glob("mlartifacts/*/artifacts/plugin/metronome.py"))) == 3
    assert json.loads(first["provenance"])["plugin"] == {"metronome.py": METRONOME.read_text()}
    assert {path.name for path in out.glob("trials/*/*")} == {
        ".lock",
        "model.safetensors",
        "pictures",
        "plugin",
        "result.json",
    }


def test_ctrl_c_closes_the_runs_and_a_second_driver_is_refused(streets, tmp_path):
    """Every process starts as it does for a user, and so must find its own way to loopback."""
    command, out = (
        command_of("ablation", streets, tmp_path, *HELD, "--parallel", 1, steps=6),
        tmp_path / "out",
    )
    with subprocess.Popen(
        command,
        env=unaided(unforked(os.environ)) | EVERY_STEP,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as driver:
        try:
            wait_for(lambda: list(out.glob("trials/*/progress.json")) and (out / "mlflow.db").exists())
            assert "Another process" in refusal(*command)
            wait_for(lambda: mlflow_runs(out, "ablation")[2])
            itself, *helpers = family(driver.pid)
            assert set() < listening([itself, *helpers]) <= LOOPBACK
        finally:
            os.killpg(driver.pid, signal.SIGINT)  # As a terminal does
        said = driver.stderr.read()
    assert "same command resumes" in said and "Traceback" not in said
    assert driver.returncode != 0 and not psutil.wait_procs(helpers, timeout=30)[1]
    _, [parent], [child] = mlflow_runs(out, "ablation")
    assert (parent.info.status, child.info.status, child.data.tags["state"]) == (
        "KILLED",
        "KILLED",
        "interrupted",
    )


@pytest.mark.skipif(not can_isolate(), reason="A small disk needs a mount namespace")
def test_a_full_disk_stops_the_study_with_one_message_and_loses_nothing(streets, tmp_path):
    (disk := tmp_path / "out").mkdir()
    python, *arguments = command_of("ablation", streets, tmp_path, *HELD, "--parallel", 1, steps=6)
    study = shlex.join([python, "-X", "forked", *arguments])
    script = f"""
        mount -t tmpfs -o size=20m none out
        {study} 2>first & until grep -q ' 3 ' log; do sleep 0.1; done
        cat /dev/zero >out/filler; touch cured; wait $! && exit 1
        rm out/filler; {study} && cp -r out kept
    """
    run(*UNSHARE, "sh", "-c", script, cwd=tmp_path, env=os.environ | EVERY_STEP)
    said = (tmp_path / "first").read_text()
    assert f"cannot use {disk}" in said and "Free some space" in said and "Traceback" not in said
    assert [row["state"] for row in rows_of(tmp_path / "kept", "ablation")] == ["complete"] * 2
    assert most_lost(tmp_path) == 1


@contextmanager
def mlflow_server(folder, port):
    flags = [
        "--backend-store-uri",
        f"sqlite:///{folder}/server.db",
        "--artifacts-destination",
        folder / "served",
    ]
    flags += ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *map(str, flags)], env=environment)
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield
    finally:
        kill_tree(server)


def test_an_mlflow_server_may_go_away_for_a_while(streets, tmp_path, free_port, monkeypatch):
    uri, out = f"http://user:hunter2@127.0.0.1:{free_port}", tmp_path / "out"
    command = command_of("ablation", streets, tmp_path, *HELD, "--cpus", 1, "--parallel", 1, steps=6)

    def children():
        with suppress(AttributeError):  # No experiment yet
            return mlflow_runs(out, "ablation")[2]

    with mlflow_server(tmp_path, free_port):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        driver = Forked(command)
        [first] = wait_for(children)
    (tmp_path / "cured").touch()
    assert driver.wait(200) == 0 and "MLflow failed" in driver.stderr
    assert "hunter2" not in driver.stdout + driver.stderr
    assert [row["state"] for row in rows_of(out, "ablation")] == ["complete"] * 2

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with mlflow_server(tmp_path, free_port):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert "Running on" not in run(*command).stderr
        client, [parent], both = mlflow_runs(out, "ablation")
        assert [steps_logged(client, child) for child in both] == [[1, 2, 3, 4, 5, 6]] * 2
    assert {each.info.status for each in (parent, *both)} == {"FINISHED"}
    ids = [row["mlflow_run_id"] for row in rows_of(out, "ablation")]
    assert ids[0] == first.info.run_id and set(ids) == {child.info.run_id for child in both}
    assert len(list(tmp_path.glob("served/**/model.safetensors"))) == 2 and not (out / "mlflow.db").exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_mlflows_retry_limit_is_set_before_an_engine_can_undo_it(streets, tmp_path, monkeypatch):
    """With its default, a dead server holds up the end of a study for four minutes."""
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    Monitor(planned(streets, tmp_path), None)
    assert os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "0"


def report(out, plan):
    tracker, curve = Tracker(out, plan), []
    for step in range(1, 21):
        curve.append(CurvePoint(step, "loss/depth", 1 / step))
        tracker.mirror(
            plan.trials[0], {}, curve, TrialResult(state="pruned", config="{}") if step == 20 else None
        )
    tracker.close("FINISHED")


def test_eight_writers_and_a_reader_share_one_new_store(streets, tmp_path):
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401 (once, for all the forks)

    study = Ablation("s", presets.dcae(), {"only": {}})
    plan, names = prepare(study, "smoke", 1, streets, tmp_path, Request()).plan, [f"s{n}" for n in range(8)]
    fork = multiprocessing.get_context("fork")
    writers = [
        fork.Process(target=report, args=(tmp_path, plan.model_copy(update={"name": n}))) for n in names
    ]
    for writer in writers:
        writer.start()
    wait_for((tmp_path / "mlflow.db").exists)
    while any(writer.is_alive() for writer in writers):
        with suppress(AttributeError):
            mlflow_runs(tmp_path, names[0])
    for name in names:
        client, [parent], [child] = mlflow_runs(tmp_path, name)
        assert parent.info.status == "FINISHED" and steps_logged(client, child) == list(range(1, 21))


def test_the_copy_of_the_empty_store_is_used_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("DCAE_CACHE", str(tmp_path / "cache"))
    made_at = []
    for name in ("first", "second", "third"):
        (tmp_path / name).mkdir()
        client = store.connect(tmp_path / name)
        client.create_experiment(name)
        assert {each.name for each in client.search_experiments()} == {"Default", name}
        assert client.get_experiment("0").artifact_location == (tmp_path / name / "mlartifacts").as_uri()
        [kept] = tmp_path.glob("cache/mlflow/*/*.db")
        made_at.append(client.get_experiment("0").creation_time)
        if name == "second":
            kept.write_bytes(kept.read_bytes()[:5000])
    assert made_at[0] == made_at[1] < made_at[2]
