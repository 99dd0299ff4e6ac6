"""Scoring a checkpoint, or a method that needs no training, on a data set. Needs no Ray."""

from typing import Any

import torch

from dcae_core import hardware, methods, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError, unknown
from dcae_core.evaluator import Diverged, score
from dcae_core.metrics import Scores
from dcae_platform.console import PROGRESS
from dcae_platform.data import Data
from dcae_storage.bucket import local_copy, location
from dcae_storage.errors import first_few


def score_model(model: str, data_path: str | None, split: str | None) -> tuple[list[Scores], dict[str, Any]]:
    """The scores of every frame with ground truth, and what they are scores of."""
    trained_on: list[str] = []
    if model in presets.names():
        config = presets.named(model)
        if config.method.learned:
            raise UsageError(
                f"{model} must be trained first: dcae train --method {model}. Then give its file."
            )
        method = methods.build(config.method)
    elif (path := location(model)).exists():
        with local_copy(path) as file:
            checkpoint = Checkpoint.read(file)
        config, method = checkpoint.config, checkpoint.method()
        trained_on = checkpoint.notes.get("drives", [])
    else:
        raise unknown(
            "file or method", model, [n for n in presets.names() if not presets.named(n).method.learned]
        )

    data = Data.open(data_path, PROGRESS, split)
    if seen := sorted(set(trained_on) & set(data.drives(data.split))):
        raise UsageError(
            f"Training and evaluation overlap: {model} was trained on {first_few(seen)}. Score other drives."
        )
    trained = {"supervision": config.supervision, "inputs": config.method.inputs}
    config = config.untrained().changed({"budget.validation_frames": None})
    data.require(config)
    frames = data.validation(config, build_cache=False)
    device = hardware.device(gpu=torch.cuda.is_available())
    hardware.tune_process(torch.get_num_threads())
    method = hardware.placed(method, device)
    try:
        scores = [
            score(method, frames, index, device).scores
            for index in PROGRESS.track(range(len(frames)), len(frames), "Scoring")
        ]
    except Diverged as error:
        raise UsageError(f"{error} {model} is broken; train it again.") from error
    return scores, data.label(config).columns() | trained
