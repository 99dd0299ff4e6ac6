"""Whole studies, on a real embedded Ray and a real MLflow store."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import pytest
from safetensors.torch import save_file

from dcae_core.errors import UsageError
from dcae_core.layers.resnet import ResUNet
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from forked import Forked
from studies import answer, dcae, swept
from support import (
    CPU,
    LOOPBACK,
    ONE_CORE,
    SWEEP,
    command_lines,
    family,
    files_of,
    listening,
    mlflow_runs,
    refusal,
    rows_of,
    run,
    small,
    unaided,
    wait_for,
)

NAME = "guidance_position"
OWN_SWEEP = """
from dcae_core import presets
from dcae_platform.study import Ablation

study = Ablation("own", presets.dcae().changed({"method.width": 8}), %r)

if __name__ == "__main__":
    study.main()
"""


def own_sweep(folder, data, variants, *flags):
    (folder / "own.py").write_text(OWN_SWEEP % variants)
    flags = ("--data", data, "--out", folder / "out", "--budget", "smoke", "--seeds", 1, *flags)
    return [str(part) for part in (sys.executable, folder / "own.py", *flags)]


@pytest.fixture(scope="module")
def study(streets, tmp_path_factory):
    """The shipped sweep, run with a relative --out whose name needs quoting."""
    folder = tmp_path_factory.mktemp("study")
    command = [sys.executable, SWEEP, "--data", streets, "--out", "my résults?%20", "--budget", "smoke"]
    command += ["--set", "method.width=8"]
    done = run(*command, "--seeds", 2, cwd=folder)
    return folder / "my résults?%20", command, done


def test_the_table_is_printed_without_rays_chatter(study):
    _, _, done = study
    assert all(word in done.stdout for word in ("synthetic", "decoder", "ip-basic", "±"))
    assert done.stdout.split()[0] == NAME and len(done.stderr.splitlines()) < 40


def test_results_have_a_row_for_each_trial(study):
    rows = rows_of(study[0], NAME)
    assert len(rows) == len({row["trial_id"] for row in rows}) == len({row["rmse_mm"] for row in rows}) == 10
    assert {(row["state"], row["frames"], row["data"]) for row in rows} == {("complete", 3, "synthetic")}
    assert len({row["variant"] for row in rows}) == 5
    assert (study[0] / "mlflow.db").exists()
    assert [path.name for path in study[0].parent.iterdir()] == [study[0].name]


def test_a_checkpoint_scores_again_as_its_row_says(study, streets):
    row = rows_of(study[0], NAME)[7]
    evaluate = ("evaluate", "--model", study[0] / row["checkpoint"], "--data", streets)
    assert answer(*evaluate)["rmse_mm"] == pytest.approx(row["rmse_mm"], rel=1e-5)
    with pytest.raises(UsageError, match="overlap"):
        dcae(*evaluate, "--split", "train")


def test_mlflow_mirrors_the_results(study):
    client, [parent], children = mlflow_runs(study[0], NAME)
    rows = {row["mlflow_run_id"]: row for row in rows_of(study[0], NAME)}
    assert parent.info.status == "FINISHED" and {run.info.run_id for run in children} == set(rows)
    for child in children:
        row = rows[child.info.run_id]
        assert (child.info.status, child.data.tags["data"]) == ("FINISHED", "synthetic")
        assert child.data.metrics["rmse_mm"] == row["rmse_mm"]
        assert child.data.params["seed"] == str(row["seed"])
        assert child.inputs.dataset_inputs[0].dataset.digest == row["data_digest"]
    run_id = children[0].info.run_id
    assert sorted(point.step for point in client.get_metric_history(run_id, "loss/depth")) == [1, 2, 3, 4]
    model, pictures, sheet = client.list_artifacts(run_id)
    assert model.path == "model.safetensors" and len(client.list_artifacts(run_id, pictures.path)) == 6
    assert not sheet.is_dir  # Compare lists no file in a folder.


def test_the_report_is_self_contained_and_can_be_rebuilt(study):
    path = study[0] / NAME / "report.html"
    page = path.read_text()
    sources = re.findall(r'(?:src|href)="(.{11})', page)
    assert len(sources) > 30 and set(sources) == {"data:image/"}
    path.unlink()
    dcae("report", "--out", study[0])
    assert path.read_text() == page
    assert "10 complete" in dcae("status", "--out", study[0])


def test_a_second_run_trains_nothing(study, monkeypatch):
    out, [_, *command], _ = study
    monkeypatch.chdir(out.parent)
    before, printed = rows_of(out, NAME), swept(*command, "--seeds", 2)
    assert "10 of 10" in printed and "Running on" not in printed and rows_of(out, NAME) == before
    assert [len(runs) for runs in mlflow_runs(out, NAME)[1:]] == [1, 10]
    assert "15 trials, 5 to run" in swept(*command, "--dry-run")


def test_the_ui_serves_the_runs(study, free_port):
    command = ["dcae", "ui", "--out", str(study[0]), "--port", str(free_port)]
    run_id = rows_of(study[0], NAME)[0]["mlflow_run_id"]
    url = f"http://127.0.0.1:{free_port}/api/2.0/mlflow/runs/get?run_id={run_id}"

    def served():
        with suppress(OSError):
            return json.load(urllib.request.urlopen(url))

    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            assert wait_for(served)["run"]["info"]["run_name"] == "vanilla, seed 0"
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def test_bad_trials_spoil_only_themselves(own_streets, tmp_path):
    image = files_of(own_streets, "data")[0]
    image.write_bytes(image.read_bytes()[:2000])
    blind = {"method.guidance.weight": 0}
    variants = {
        "blind": blind,
        "twin": blind,
        "unreadable": {},
        "wild": blind | {"optimizer.learning_rate": 1e20},
    }
    message = refusal(*own_sweep(tmp_path, own_streets, variants, "--no-cache", *ONE_CORE))
    rows = rows_of(tmp_path / "out", "own")
    assert [row["state"] for row in rows] == ["complete", "complete", "failed", "diverged"]
    assert image.name in message and rows[0]["trial_id"] == rows[1]["trial_id"]
    states = {run.data.tags["state"]: run.info.status for run in mlflow_runs(tmp_path / "out", "own")[2]}
    assert states == {"complete": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}
    dry = run(*own_sweep(tmp_path, own_streets, variants, "--dry-run"), fails=True)
    assert "1 to run" in dry.stdout + dry.stderr and f"Cannot read {image}" in dry.stderr


def test_two_workers_on_train_match_one_and_stay_on_loopback(streets, tmp_path):
    """They share their batch norms, their pretrained weights and their poses."""
    save_file(ResUNet(16, 18).stages.state_dict(), tmp_path / "resnet.safetensors")
    changes = {
        "method.resnet": 18,
        "method.pretrained": "resnet.safetensors",
        "precision": "fp32",
        "budget.steps": 2,
    }
    flags = [flag for key, value in changes.items() for flag in ("--set", f"{key}={value}")]
    addresses, commands = set(), set()
    command = own_sweep(
        tmp_path, streets, {"only": {}}, "--method", "s2d-self-small", "--workers", 2, *ONE_CORE, *flags
    )
    # The driver is not forked, since Ray reads on import whether to stay on loopback.
    with subprocess.Popen(
        command, env=unaided(os.environ), cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as driver:

        def ended():
            time.sleep(0.7)
            commands.update(command_lines(ours := family()))
            addresses.update(listening(ours))
            return driver.poll() is not None

        wait_for(ended, 400)
        said = driver.stderr.read()
    assert driver.returncode == 0 and "posed neighbour for 6 of 6" in said, said
    assert len(list(tmp_path.glob("out/manifests/poses/*.parquet"))) == 2
    assert addresses and addresses <= LOOPBACK
    assert any("RayTrainWorker" in line for line in commands)
    assert not any("dashboard/dashboard.py" in line for line in commands)  # It holds Ray's metadata probe.

    [two] = rows_of(tmp_path / "out", "own")
    assert (
        two["workers"] == 2 and len({frame["frame"] for frame in two["frame_scores"]}) == two["frames"] == 3
    )
    again = answer("evaluate", "--model", tmp_path / "out" / two["checkpoint"], "--data", streets)
    assert again["rmse_mm"] == pytest.approx(two["rmse_mm"], rel=1e-5)

    changes["method.pretrained"] = str(tmp_path / "resnet.safetensors")
    config, data = small("s2d-self").changed(changes), Data.open(streets)
    frames = (split(config, build_cache=False) for split in (data.training, data.validation))
    list((alone := Trainer(config, *frames, Workers(CPU))).run())
    assert [point["value"] for point in two["curve"]] == pytest.approx(
        [point.value for point in alone.curve], rel=2e-3, abs=1e-3
    )


def test_a_long_run_says_its_time_before_it_trains(streets, tmp_path):
    flags = ("--method", "nconv", "--budget", "paper", "--data", streets, "--out", tmp_path)
    with Forked(["dcae", "train", *flags]) as driver:
        said = wait_for(lambda: re.search("^(Estimated|Running on).*", driver.stderr, re.MULTILINE))[0]
        driver.terminate()
    assert re.match(r"Estimated time: [1-9]\d*:\d\d:\d\d, on ", said)
