"""Studies on a real Ray cluster, whose worker nodes have their own folders and lack the project."""

import json
import shutil
import sys

import pytest
import torch

import faults
from cluster import Cluster, can_isolate
from dcae_core import methods
from dcae_core.errors import UsageError
from dcae_platform import plugins
from dcae_platform.api import Flags, plan_study
from dcae_storage.scenes import built_in
from faults import command_of, logged
from forked import Forked
from studies import dcae, tabled
from support import CHECKOUT, examples, mlflow_runs, refusal, rows_of, run, wait_for

pytestmark = pytest.mark.skipif(not can_isolate(), reason="Nodes need mount namespaces")

SHARING = """
import json, os, sys, time
from pathlib import Path
import ray
from dcae_core import presets
from dcae_platform.engines.cluster import connected
from dcae_platform.engines.tune import run_on_tune
from dcae_platform.worker.job import Job, JobList
from dcae_platform.placement import Request, place
from dcae_platform.records.trial import TrialFolder, TrialResult

def work(job, placement):
    # Ends only once all four run at the same time.
    (job.folder.path / "card").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    deadline = time.monotonic() + 120
    while len(list(job.folder.path.parent.glob("*/card"))) < 4:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return job.folder.finish(TrialResult(state="complete", config="{}"))

folders = [TrialFolder(Path(sys.argv[1], str(n))) for n in range(4)]
jobs = [Job("{}", None, "", None, folder, None, None, False) for folder in folders]
with connected() as cluster:
    run_on_tune(JobList(jobs), place(Request(gpus=0.5), cluster.nodes(), 4), cluster, work)
print(json.dumps([[job.folder.result().state, (job.folder.path / "card").read_text()] for job in jobs]))
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory, blank_plots):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def two_nodes(started):
    started.resize(2)
    return started


@pytest.fixture
def cluster(started):
    """With one worker node, since a study starts two processes on each."""
    started.resize(1)
    return started


def test_a_submitted_job_runs_on_both_nodes_and_each_packs_its_frames_once(two_nodes):
    shutil.copytree(scenes := built_in(), two_nodes.local / "cache" / scenes.name)  # Rendering takes longer.
    job = ["python", "sweeps/guidance_position.py", "--budget", "smoke", "--seeds", 1]
    job += ["--variant", "vanilla", "--variant", "latent", "--set", "method.width=4"]
    job += ["--set", "budget.validation_frames=1", "--set", "budget.steps=8"]
    done = run(
        "ray", "job", "submit", "--working-dir", ".", "--", *job, env=two_nodes.environment, cwd=CHECKOUT
    )
    assert "Running on the Ray cluster: 2 at a time" in done.stdout and "ip-basic" in done.stdout
    out = two_nodes.home / "dcae-results"
    assert [row["state"] for row in rows_of(out, "guidance_position")] == ["complete"] * 2
    first_s = min(path.stat().st_mtime for path in out.glob("trials/*/result.json"))
    for node in two_nodes.nodes:
        packs = list(node.glob("cache/frames/*.v?"))
        assert len(packs) == 4 and all(pack.stat().st_mtime < first_s for pack in packs)
    assert not list(two_nodes.local.glob("cache/frames/*.v?")) and two_nodes.held() == []


def test_an_ablation_through_three_kills_equals_an_undisturbed_one(two_nodes, streets, tmp_path):
    flags = Flags(budget="smoke", seeds=3, changes={"budget.steps": faults.STEPS, "precision": "fp32"})
    try:
        study = plugins.load(faults.METRONOME).declared("ablation")
        expected = faults.scores_of(
            tabled(plan_study(study, str(streets), str(tmp_path / "calm"), flags)).out
        )
    finally:
        del methods.METHODS["metronome"]
    faults.disturb(two_nodes, streets, tmp_path, "ablation", seed=0)
    faults.check(two_nodes, tmp_path, "ablation", expected)


def test_a_users_method_reaches_workers_that_cannot_see_its_file(cluster, streets, tmp_path):
    mine = tmp_path / "my work"
    mine.mkdir()
    method, sweep, _ = examples("own-method.md")
    (mine / "blend.py").write_text(method)
    # The file is gone before any job starts, so what the workers run can only have come with the job.
    vanish = (
        "import os, dcae_platform.plugins as p; p.of_method('blend'); os.rename('blend.py', 'moved.py')\n"
    )
    (mine / "blends.py").write_text(sweep.replace("if __name__", vanish + "if __name__"))
    flags = (
        "--data",
        streets,
        "--out",
        tmp_path / "out",
        "--budget",
        "smoke",
        "--seeds",
        1,
        "--set",
        "precision=fp32",
    )
    assert (
        "Running on the Ray cluster"
        in run("dcae", "sweep", "blends.py", *flags, env=cluster.environment, cwd=mine).stderr
    )
    rows = rows_of(tmp_path / "out", "blends")
    assert [row["parameters"] for row in rows[1:]] == [25, 81]

    evaluate = (
        "dcae",
        "evaluate",
        "--model",
        tmp_path / "out" / rows[2]["checkpoint"],
        "--data",
        streets,
        "--json",
    )
    with pytest.raises(UsageError, match="--plugin"):
        dcae(*evaluate[1:])
    scores = json.loads(
        run(*evaluate, "--plugin", tmp_path / "out/trials" / rows[2]["trial_id"] / "plugin/blend.py").stdout
    )
    assert scores["rmse_mm"] == pytest.approx(rows[2]["rmse_mm"], rel=1e-5)


@pytest.mark.parametrize("flag", ["--data", "--out"])
def test_a_folder_that_a_node_cannot_see_is_refused_before_any_training(cluster, streets, tmp_path, flag):
    data = shutil.copytree(streets, cluster.local / "streets") if flag == "--data" else streets
    out = cluster.local / "out" if flag == "--out" else None
    message = refusal(*command_of("ablation", data, tmp_path, out=out), env=cluster.environment)
    assert f"cannot see {flag} {cluster.local}" in message and "shared storage" in message
    assert logged(tmp_path) == []


def test_a_job_waits_for_gpus_and_trials_then_share_them(cluster, streets, tmp_path):
    command = command_of("ablation", streets, tmp_path, "--wait", "--cpus", 1, "--gpus", 0.5)
    with Forked(command, cluster.environment) as driver:
        wait_for(lambda: "Waiting for nodes. A trial needs 1 x (1 CPU, 0.5 GPU)" in driver.stderr)
        wait_for(lambda: "'GPU': 0.5" in cluster.status(), 60)
        node = cluster.add_node(cpus=4, gpus=2)
        driver.wait()
    try:
        # The cards are logical, and a real trial would rather be refused than run on their CPU.
        assert torch.cuda.is_available() or "cannot use the GPU" in driver.stderr
        (tmp_path / "sharing.py").write_text(SHARING)
        done = run(sys.executable, tmp_path / "sharing.py", tmp_path / "shared", env=cluster.environment)
        assert sorted(json.loads(done.stdout)) == [["complete", card] for card in "0011"]
        assert cluster.held() == []
    finally:
        cluster.kill_node(node)
        wait_for(lambda: "GPU" not in cluster.status())


def test_ray_job_stop_closes_the_runs_and_frees_the_cluster(cluster, streets, tmp_path):
    command = command_of("ablation", streets, tmp_path, steps=4000)
    run("ray", "job", "submit", "--no-wait", "--submission-id", "it", "--", *command, env=cluster.environment)
    out = tmp_path / "out"
    wait_for(lambda: list(out.glob("trials/*/progress.json")))
    wait_for(lambda: (out / "mlflow.db").exists() and mlflow_runs(out, "ablation")[2])
    assert "1 running, 5 waiting.\n" in dcae("status", "--out", out)
    run("ray", "job", "stop", "it", env=cluster.environment)
    _, parents, children = mlflow_runs(out, "ablation")
    assert [each.info.status for each in (*parents, *children)] == ["KILLED"] * 2 and cluster.held() == []
    assert "1 interrupted, 5 waiting. No command" in dcae("status", "--out", out)
