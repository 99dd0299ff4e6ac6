"""How long dcae-plus trains, from random weights, to score what the release's does at `quick`.

Both are scored on the first training drive that has ground truth, which is left out of their training.
"""

import importlib
import math
import tempfile
import time
from pathlib import Path

import torch

import release
from dcae_core import hardware, presets
from dcae_core.evaluator import evaluate
from dcae_core.metrics import mean_scores
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_storage import index

_LADDER = (400, 560, 800, 1130, 1600)  # Each is a whole run, with its own schedule.


def compare(data: Path, device: str) -> tuple[float, float, str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        release.process(ours=False) as old,
        release.process(ours=True) as new,
    ):
        _hold_out_a_drive(data, Path(folder))
        plain_s, goal_mm, goal_mae_mm = old.submit(
            trained, folder, "dcae_platform.data", None, device
        ).result()
        for steps in _LADDER:
            seconds, rmse_mm, mae_mm = new.submit(
                trained, folder, "dcae_platform.data.dataset", steps, device
            ).result()
            if rmse_mm <= goal_mm:
                break
    scores = f"{rmse_mm:.0f} / {mae_mm:.0f} mm in {steps:,} steps, against {goal_mm:.0f} / {goal_mae_mm:.0f}"
    return plain_s, seconds if rmse_mm <= goal_mm else math.inf, f"RMSE / MAE {scores}"


def _hold_out_a_drive(data: Path, root: Path) -> None:
    """KITTI's training drives as links, with one of them moved to `val`."""
    manifest = index.open_data(data)
    held = manifest.rows("train", "truth")["drive"][0].as_py()
    names = {
        name
        for row in manifest.rows("train").to_pylist()
        for name in (row["sparse"], row["truth"], row["image"])
    }
    for name in [*filter(None, names), *(str(path.relative_to(data)) for path in data.rglob("calib_*.txt"))]:
        link = root / name.replace(f"train/{held}", f"val/{held}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(data / name)


def trained(folder: str, module: str, steps: int | None, device: str) -> tuple[float, float, float]:
    """The seconds of its steps, its RMSE and its MAE. Poses and merged targets are made beforehand."""
    hardware.tune_process(1)
    config = presets.named("dcae-plus").with_budget("quick").changed({"budget.validations": 0})
    config = config.changed({"budget.steps": steps}) if steps else config
    data, workers = importlib.import_module(module).Data.open(folder), Workers(torch.device(device))
    train, scored = (split(config, build_cache=True) for split in (data.training, data.validation))
    trainer = Trainer(config, train, scored, workers)
    for _ in trainer.batches(config.budget.steps):
        pass
    started = time.perf_counter()
    for _ in trainer.run():
        pass
    seconds = time.perf_counter() - started
    scores = mean_scores([frame.scores for frame in evaluate(trainer.method, scored, workers)])
    return seconds, scores.rmse_mm, scores.mae_mm
