"""A model to call, however the user names it."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dcae_core import hardware, methods, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError, unknown
from dcae_core.evaluator import complete
from dcae_core.methods.base import Method
from dcae_platform.console import say
from dcae_platform.output import resolve_out
from dcae_platform.results import RESULTS_FILE, StudyResults
from dcae_platform.trial import TrialFolder
from dcae_storage.bucket import Location, local_copy, location
from dcae_storage.errors import DataError
from dcae_storage.formats import depth_maps
from dcae_storage.layouts import Layout

MAX_PIXELS = 10_000_000
_RUN = "runs:/"


@dataclass(frozen=True)
class Model:
    config: RunConfig
    method: Method
    notes: dict[str, Any]  # What it was trained on
    device: torch.device

    def __call__(self, sparse_m: np.ndarray, image: np.ndarray | None = None) -> np.ndarray:
        """Dense float32 (H, W) metres from sparse ones, in which 0, NaN and negative values are missing.

        Only some methods read `image`, which is uint8: grey, RGB or RGBA, with its channels last.
        """
        values = depth_maps.as_map(np.asarray(sparse_m), "The input")
        if values.dtype.kind != "f":
            raise DataError(f"The input holds {values.dtype}. Give metres as floating-point numbers.")
        sparse_m = depth_maps.to_metres(values, 1, Layout.invalid_codes)
        if sparse_m.size > MAX_PIXELS:
            raise UsageError(f"The input has over {MAX_PIXELS:,} pixels, which is the limit. Resize it.")
        pixels = self._pixels(image, sparse_m.shape)
        depth_m = complete(self.method, sparse_m, pixels, self.device).depth_m[0, 0].cpu().numpy()
        if not np.isfinite(depth_m).all():
            raise UsageError(
                "The prediction is not finite. Check the input's unit, or train the model again."
            )
        return depth_m

    def _pixels(self, image: np.ndarray | None, size: tuple[int, ...]) -> np.ndarray | None:
        if not (kind := self.config.method.inference_image):
            return None
        pixels = np.zeros(0) if image is None else np.atleast_3d(image)
        if pixels.dtype != np.uint8 or pixels.shape[:2] != size or pixels.shape[2:] not in ((1,), (3,), (4,)):
            got = "none" if image is None else f"{pixels.dtype} {np.shape(image)}"
            raise UsageError(f"This model needs the camera image, as uint8 {(*size, 3)}, and got {got}.")
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return np.atleast_3d(np.asarray(picture.convert("L" if kind == "grey" else "RGB")))


def load(name: str | os.PathLike[str], results: str | Path | None = None) -> Model:
    """`name` is a checkpoint, a study's folder for its best trial, `runs:/ID`, or a method without training.

    `results` is the --out whose MLflow store has that run. The model is on the GPU if there is one.
    """
    name, device = os.fspath(name), hardware.device(gpu=torch.cuda.is_available())
    if name in presets.names() and not (config := presets.named(name)).method.learned:
        return Model(config, hardware.placed(methods.build(config.method), device), {}, device)
    checkpoint = read_checkpoint(name, results)
    return Model(checkpoint.config, hardware.placed(checkpoint.method(), device), checkpoint.notes, device)


def read_checkpoint(name: str, results: str | Path | None) -> Checkpoint:
    if name.startswith(_RUN):
        from dcae_platform.tracking.models import download_checkpoint

        with tempfile.TemporaryDirectory() as folder:
            run_id = name.removeprefix(_RUN).partition("/")[0]
            return Checkpoint.read(download_checkpoint(run_id, resolve_out(results), Path(folder)))
    with local_copy(_file(name)) as file:
        return Checkpoint.read(file)


def _file(name: str) -> Location:
    path = location(name)
    if path.exists() and not path.is_dir():
        return path
    if (inside := TrialFolder(path).model).exists():
        return inside
    if (path / RESULTS_FILE).exists():
        return _best(StudyResults.read(path))
    if name in presets.names():
        if not presets.named(name).method.learned:
            raise UsageError(f"{name} learns nothing, so it has no weights to store. Give a checkpoint.")
        raise UsageError(f"{name} must be trained first: dcae train --method {name}. Then give its file.")
    if path.exists():
        raise UsageError(f"{path} holds no model. Give a checkpoint, or a study's folder such as OUT/search.")
    raise unknown("file or method", name, [n for n in presets.names() if not presets.named(n).method.learned])


def _best(results: StudyResults) -> Location:
    # A trial that scores another's model, on a thinner input, is not ranked with that.
    cells = [cell for cell in results.plan.trials if not cell.model_id] or results.plan.trials
    scored = [(scores.rmse_mm, cell) for cell in cells if (scores := results.by_trial[cell.trial_id].scores)]
    if not scored:
        raise UsageError(f"No trial of {results.folder} completed, so it has no best model.")
    rmse_mm, cell = min(scored, key=lambda pair: pair[0])
    say(f"The best of {results.plan.name} is {cell.label}, with an RMSE of {rmse_mm:,.0f} mm.")
    return TrialFolder.of(results.out, cell.model_id or cell.trial_id).model
