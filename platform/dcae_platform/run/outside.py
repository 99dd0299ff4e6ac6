"""A table's rows that come from outside dcae. The driver scores them, since no worker has them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dcae_core.batch import Prediction
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.data.source import ALL, FrameSource
from dcae_core.errors import UsageError
from dcae_core.evaluator import Completed, Diverged, score_completed
from dcae_platform import identity, plugins
from dcae_platform.console import PROGRESS
from dcae_platform.data.dataset import Data
from dcae_platform.inference.score_files import prediction_m
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_platform.report.pictures import Painter
from dcae_platform.run.trial_store import TrialStore
from dcae_platform.study import Predictions, TorchModule
from dcae_storage import pairs

MODULE, FILES = "outside module", "outside predictions"


@dataclass(frozen=True)
class OutsideRow:
    id: str
    origin: str
    inputs: str
    score: Callable[[], None]  # Stores its result, unless that is there
    config: RunConfig  # Which says how its frames are scored
    predict: Callable[[int], Prediction]  # From a frame's index


@dataclass(frozen=True)
class _Source:
    frames: FrameSource
    depth_m: Callable[[int], np.ndarray]
    content: str  # A digest of all that decides the depth
    parameters: int | None = None


def frozen_origin(checkpoint: Checkpoint) -> dict[str, str]:
    """What a table says of it."""
    if "imported" in checkpoint.notes:
        return {"origin": "imported checkpoint", "supervision": "unknown"}
    return {"origin": "frozen checkpoint", "supervision": checkpoint.config.supervision}


def outside_row(
    given: TorchModule | Predictions, config: RunConfig, data: Data, store: TrialStore
) -> OutsideRow:
    """`config` says which frames are scored, and how their input is thinned."""
    if isinstance(given, TorchModule):
        source, origin = _module(given, config, data), MODULE
        inputs = {"grey": "grey + depth", "rgb": "RGB + depth", None: "depth"}[given.image]
    else:
        source, origin, inputs = _files(given, config, data), FILES, "unknown"
    label, frames = data.label(config), source.frames
    row_id = identity.key_of(config.flat(), label, identity.code(data.layout).digest, source.content)

    def predict(at: int) -> Prediction:
        return Prediction(torch.from_numpy(source.depth_m(at))[None, None])

    def score() -> None:
        if store.result(row_id):
            return
        folder, metrics = TrialFolder.of(store.out, row_id), [metric.load() for metric in store.metrics]
        facts: dict[str, Any] = {"metrics": {metric.name: metric.digest for metric in store.metrics}}
        try:
            with plugins.blamed(f"Scoring {given.name}"):
                scores = [
                    score_completed(
                        Completed(source.depth_m(at)), frames.sparse_m(at, ALL, ALL), frames, at, metrics
                    )
                    for at in PROGRESS.track(range(len(frames)), len(frames), f"Scoring {given.name}")
                ]
        except UsageError as error:
            if not isinstance(error.__cause__, Diverged):
                raise
            facts |= {"state": "diverged", "error": str(error.__cause__)}
        else:
            Painter(data, config).draw(folder, 0, predict(0), indoor=label.indoor)
            facts |= {"state": "complete", "frame_scores": scores}
        store.record(row_id, folder.finish(TrialResult(config="{}", parameters=source.parameters, **facts)))

    return OutsideRow(row_id, origin, inputs, score, config, predict)


def _module(given: TorchModule, config: RunConfig, data: Data) -> _Source:
    """Its code cannot be hashed, so its outputs on two frames stand for that."""
    if not isinstance(module := given.module, torch.nn.Module):
        raise UsageError(f"{given.name} must be a torch.nn.Module, and is a {type(module).__name__}.")
    frames = data.validation(config, build_cache=False, image=given.image)
    device = next(module.parameters(), torch.zeros(())).device

    @torch.no_grad()
    def depth_m(at: int) -> np.ndarray:
        inputs = [torch.tensor(frames.sparse_m(at, ALL, ALL))[None, None]]
        if given.image:
            inputs.append(torch.tensor(frames.image(at, ALL, ALL)).permute(2, 0, 1)[None])
        output = module.eval()(*(each.to(device) for each in inputs))
        if not isinstance(output, torch.Tensor) or output.squeeze().shape != inputs[0].squeeze().shape:
            got = tuple(output.shape) if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
            raise UsageError(f"{given.name} must return depth of shape {tuple(inputs[0].shape)}, not {got}.")
        return output.reshape(inputs[0].shape[2:]).float().cpu().numpy()

    digest = hashlib.sha256()
    for weights in filter(torch.is_tensor, module.state_dict().values()):
        digest.update(weights.cpu().reshape(-1).view(torch.uint8).numpy().data)
    with plugins.blamed(f"Trying {given.name} on one frame"):
        for at in (0, len(frames) - 1):
            digest.update(depth_m(at).tobytes())
    return _Source(frames, depth_m, digest.hexdigest(), sum(each.numel() for each in module.parameters()))


def _files(given: Predictions, config: RunConfig, data: Data) -> _Source:
    if data.score_on == "points":
        raise UsageError(
            f"{given.name} cannot be scored on this data. Without ground truth, a score needs points that "
            "were held out of the input, and those predictions have seen them all."
        )
    frames = data.validation(config, build_cache=False)
    rows = data.listed(config).rows
    if not (folder := Path(given.folder).expanduser()).is_dir():
        raise UsageError(f"The predictions {given.name} are not a folder: {folder}. Check the path.")
    paths = pairs.named_after([(row["sparse"], row["truth"]) for row in rows.to_pylist()], folder)
    scale = given.depth_scale or data.manifest.reader.scale()
    digest = hashlib.sha256(repr(scale).encode())
    for path in paths:
        digest.update(path.read_bytes())

    def depth_m(at: int) -> np.ndarray:
        if (values_m := prediction_m(paths[at], scale)).shape != frames.size(at):
            sizes = ["x".join(map(str, size[::-1])) for size in (values_m.shape, frames.size(at))]
            raise UsageError(f"{paths[at]} is {sizes[0]}, but its frame is {sizes[1]}. Use that size.")
        return values_m

    depth_m(0)
    return _Source(frames, depth_m, digest.hexdigest())
