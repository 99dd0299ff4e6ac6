"""Scoring a model on a data set. Needs no Ray."""

from typing import Any

from dcae_core.errors import UsageError
from dcae_core.evaluator import Diverged, score
from dcae_core.metrics import Scores
from dcae_platform.console import PROGRESS
from dcae_platform.data import Data
from dcae_platform.model import Model
from dcae_storage.errors import first_few


def score_model(
    model: Model, data_path: str | None, split: str | None
) -> tuple[list[Scores], dict[str, Any]]:
    """The scores of every frame that can be scored, and what they are scores of."""
    data, trained_on = Data.open(data_path, PROGRESS, split), set(model.notes.get("drives", []))
    if seen := sorted(trained_on & set(data.drives(data.scored_split))):
        raise UsageError(
            f"Training and evaluation overlap: it was trained on {first_few(seen)}. Score other drives."
        )
    manifest = data.manifest
    same_folder = manifest.layout == "folder" and trained_on & set(data.drives("train"))
    if same_folder and manifest.digest != model.notes["data"]["digest"]:
        raise UsageError(
            f"{manifest.root} has changed since the model was trained on it, and so has its split. Train "
            "again, or score a folder of new frames."
        )
    config = model.config.untrained().changed({"budget.validation_frames": None})
    data.require(config)
    frames = data.validation(config, build_cache=False)
    try:
        scores = [
            score(model.method, frames, index, model.device).scores
            for index in PROGRESS.track(range(len(frames)), len(frames), "Scoring")
        ]
    except Diverged as error:
        raise UsageError(f"{error} The model is broken; train it again.") from error
    trained = {"supervision": model.config.supervision, "inputs": config.method.inputs}
    return scores, data.label(config).columns() | trained
