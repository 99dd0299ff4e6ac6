"""Kills workers, nodes and drivers at seeded moments, and checks that nothing is lost or counted twice.

    python tests/faults.py [ROUNDS]

Each round is one study with one kill of each kind, in a seeded order. The tests run single rounds.
"""

import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import optuna
import psutil

from cluster import Cluster
from dcae_platform.search.history import storage_url
from dcae_storage.scenes import Streets, write_streets
from forked import Forked
from support import mlflow_runs, rows_of, run, wait_for

METRONOME = Path(__file__).with_name("metronome.py")
STEPS, PAUSE_S, CHECKPOINT_S = 40, 0.05, 0.25
# A step takes at least its pause. One more may be logged while its checkpoint is yet to be written.
MOST_LOST = round(CHECKPOINT_S / PAUSE_S) + 1
# The study's name, its flags, and the steps that it is sure to train
KINDS = {
    "ablation": ("ablation", ["--seeds", 3], 6 * STEPS),
    "search": ("search", ["--trials", 6, "--seeds", 1], 4 * STEPS),
    "two workers": ("ablation", ["--seeds", 1, "--workers", 2], 2 * STEPS),
}


def command_of(name, data, folder, *flags, steps=STEPS, pause_s=PAUSE_S, out=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "log").touch()
    settings = {"budget.steps": steps, "method.pause_s": pause_s, "method.log": folder / "log"}
    settings |= {"precision": "fp32"}  # Which spares asking the nodes
    flags += tuple(part for key, value in settings.items() for part in ("--set", f"{key}={value}"))
    flags += ("--out", out or folder / "out", "--budget", "smoke", *(["--data", data] if data else []))
    return [str(part) for part in (sys.executable, METRONOME, name, *flags)]


def after(prelude, command, folder):
    """The same command, whose driver first runs this code."""
    script = folder / "prelude.py"
    rest = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    script.write_text(f"{prelude}\n{rest}")
    return [sys.executable, script, *command[1:]]


def logged(folder):
    """(trial, step, process id) for each training step so far."""
    lines = (folder / "log").read_text().split("\n")[:-1]
    return [(mark, int(step), int(pid)) for mark, step, pid in map(str.split, lines)]


def most_lost(folder):
    """The most steps that a trial took a second time after one interruption."""
    last, lost = defaultdict(int), 0
    for mark, step, _ in logged(folder):
        assert step <= last[mark] + 1, "A step was skipped"
        last[mark], lost = step, max(lost, last[mark] + 1 - step)
    return lost


def scores_of(out):
    return [
        (row["variant"], row["seed"], row["frame_scores"], row["curve"]) for row in rows_of(out, "ablation")
    ]


def undisturbed(cluster, data, folder, kind):
    name, flags, _ = KINDS[kind]
    run(*command_of(name, data, folder, *flags, pause_s=0), env=cluster.environment)
    return scores_of(folder / "out")


def disturb(cluster, data, folder, kind, seed):
    """Run a study to its end through three kills. Returns what was killed when."""
    (name, flags, sure), chance, story = KINDS[kind], random.Random(seed), []
    command, out, finished = command_of(name, data, folder, *flags), folder / "out", {}
    environment = cluster.environment | {"DCAE_CHECKPOINT_SECONDS": str(CHECKPOINT_S)}

    def start():
        return Forked(command, environment)

    def reach(condition):
        wait_for(lambda: condition() or driver.ended, 400)
        assert not driver.ended, driver.stderr

    victims = chance.sample(["worker", "node", "driver"], 3)
    moments = list(zip(victims, sorted(chance.sample(range(1, sure - STEPS // 2), 3)), strict=True))
    # A driver also dies outside training: while it sets up its stores, or writes its results.
    phase = chance.choice(["setting up", "training", "finishing"])
    others = [moment for moment in moments if moment[0] != "driver"]
    moments = {"setting up": [("driver", 0), *others], "finishing": [*others, ("driver", None)]}.get(
        phase, moments
    )
    driver, seen = start(), 0
    try:
        for victim, at in moments:
            if at is None:
                reach((out / name / "results.parquet").exists)
            elif at == 0:
                reach(lambda: list(out.glob("*mlflow*")))
            else:
                reach(lambda at=at, seen=seen: len(logged(folder)) > max(at, seen))
            time.sleep(chance.uniform(0, 1 if at == 0 else PAUSE_S))
            finished = {path: path.stat().st_mtime_ns for path in out.glob("trials/*/result.json")} | finished
            if victim == "driver":
                driver.kill()
                driver = start()
            else:
                pid = logged(folder)[-1][2]
                if victim == "node":
                    cluster.kill_node(cluster.node_of(pid))
                    cluster.add_node()
                else:
                    with suppress(psutil.NoSuchProcess):
                        psutil.Process(pid).kill()
            story.append(f"{victim} {f'at step {at}' if at else phase}")
            time.sleep(1)  # For the dying to write their last step
            seen = len(logged(folder))
        assert driver.wait() == 0, driver.stderr
    finally:
        driver.kill()
    assert finished == {path: path.stat().st_mtime_ns for path in finished}, "A finished trial ran again"
    return story


def check(cluster, folder, kind, expected):
    out = folder / "out"
    assert most_lost(folder) <= MOST_LOST
    if kind == "search":
        [study] = optuna.get_all_study_summaries(storage_url(out / "search"))
        assert study.n_trials == len(rows_of(out, "search")) == 6
    else:
        assert scores_of(out) == expected
    for name in ["search", "search_winner"] if kind == "search" else ["ablation"]:
        rows, (client, parents, children) = rows_of(out, name), mlflow_runs(out, name)
        assert {row["state"] for row in rows} <= {"complete", "pruned"}
        assert [parent.info.status for parent in parents] == ["FINISHED"]
        assert sorted((c.data.tags["trial_id"], c.data.tags["state"]) for c in children) == sorted(
            {(row["trial_id"], row["state"]) for row in rows}
        )
        for child in children:
            steps = [point.step for point in client.get_metric_history(child.info.run_id, "loss/depth")]
            assert child.info.status != "RUNNING" and sorted(steps) == list(range(1, len(steps) + 1))
    assert not list(out.glob("trials/*/*.partial"))
    assert cluster.held() == []


def main(rounds):
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    top, expected = Path(tempfile.mkdtemp(prefix="dcae-faults-")), {"search": None}
    write_streets(top / "data", Streets(train_drives=2, train_frames=3, val_drives=3, val_frames=1, shrink=4))
    print(f"Working in {top}", flush=True)
    with Cluster(top / "cluster") as cluster:
        for seed in range(rounds):
            kind, folder = (
                ["ablation", "search", "ablation", "search", "two workers"][seed % 5],
                top / str(seed),
            )
            if kind not in expected:
                expected[kind] = undisturbed(cluster, top / "data", top / kind, kind)
            story = disturb(cluster, top / "data", folder, kind, seed)
            check(cluster, folder, kind, expected[kind])
            print(f"{kind}: killed {', '.join(story)}. Most steps lost: {most_lost(folder)}.", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
