"""Running a method over frames and scoring it."""

import statistics
import time
from collections.abc import Iterable

import numpy as np
import torch

from dcae_core.batch import Prediction
from dcae_core.data.source import ALL, FrameSource
from dcae_core.errors import UsageError
from dcae_core.methods.base import Method
from dcae_core.metrics import FrameScores, score_frame
from dcae_core.workers import Workers

TIMED_RUNS = 3


class Diverged(Exception):
    """A loss, a weight or a prediction is no longer finite."""


def timed_prediction(method: Method, frames: FrameSource, device: torch.device) -> tuple[Prediction, float]:
    """The first frame's, and the median milliseconds from its input to its depth on the host.

    The median of three leaves out a first run that has to warm up.
    """
    inputs, times_s = _inputs(method, frames, 0), []
    for _ in range(TIMED_RUNS):
        started = time.perf_counter()
        prediction = complete(method, *inputs, device)
        prediction.depth_m.cpu()  # The copy waits for a GPU to finish.
        times_s.append(time.perf_counter() - started)
    return prediction, 1000 * statistics.median(times_s)


def _inputs(method: Method, frames: FrameSource, index: int) -> tuple[np.ndarray, np.ndarray | None]:
    pixels = frames.image(index, ALL, ALL) if method.config.inference_image else None
    return frames.sparse_m(index, ALL, ALL), pixels


@torch.no_grad()
def complete(
    method: Method, sparse_m: np.ndarray, pixels: np.ndarray | None, device: torch.device
) -> Prediction:
    """One whole frame, in fp32 so that a checkpoint scores the same on any device."""
    image = None if pixels is None else torch.tensor(pixels).permute(2, 0, 1)[None].to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 keeps 10 bits.
        return method.eval()(torch.from_numpy(sparse_m)[None, None].to(device), image)


def score(method: Method, frames: FrameSource, index: int, device: torch.device) -> FrameScores:
    sparse_m, pixels = _inputs(method, frames, index)
    depth_m = complete(method, sparse_m, pixels, device).depth_m[0, 0].cpu().numpy()
    if not np.isfinite(depth_m).all():
        raise Diverged(f"The prediction for {frames.name(index)} is not finite.")
    truth_m = frames.truth_m(index, ALL, ALL)
    if not truth_m.any():
        raise UsageError(f"The ground truth of {frames.name(index)} holds no depth. Remove that file.")
    return FrameScores(frames.name(index), score_frame(depth_m, truth_m, sparse_m))


def evaluate(
    method: Method, frames: FrameSource, workers: Workers, indices: Iterable[int] | None = None
) -> list[FrameScores]:
    """Score each frame exactly once across the workers. All of them get every score, in order."""
    chosen = list(range(len(frames)) if indices is None else indices)
    mine: dict[int, FrameScores] | Diverged
    try:
        mine = {at: score(method, frames, chosen[at], workers.device) for at in workers.share(len(chosen))}
    except Diverged as error:
        mine = error  # The others would wait for this worker for ever if it left now.
    merged: dict[int, FrameScores] = {}
    for part in workers.gather(mine):
        if isinstance(part, Diverged):
            raise part
        merged |= part
    return [merged[at] for at in range(len(chosen))]
