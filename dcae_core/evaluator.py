"""Running a method over frames and scoring it."""

import copy
import inspect
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from dcae_core import hardware
from dcae_core.batch import Prediction
from dcae_core.data.source import ALL, FrameSource
from dcae_core.errors import UsageError
from dcae_core.methods.base import Method, predict
from dcae_core.metrics import FrameScores, Metric, fill_holes, score_frame
from dcae_core.workers import Workers


class Diverged(Exception):
    """A loss, a weight or a prediction is no longer finite."""


@dataclass(frozen=True)
class Completed:
    """One frame's prediction, on the host."""

    depth_m: np.ndarray  # (H, W)
    confidence: np.ndarray | None = None

    @classmethod
    def of(cls, prediction: Prediction) -> Completed:
        confidence = prediction.confidence
        return cls(
            prediction.depth_m[0, 0].cpu().numpy(),
            None if confidence is None else confidence[0, 0].float().cpu().numpy(),
        )

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(each).all() for each in (self.depth_m, self.confidence) if each is not None)


@dataclass
class Seen:
    """What scoring leaves beside the scores, on one worker."""

    first: Prediction | None = None
    times_s: list[float] = field(default_factory=list)

    @property
    def latency_ms(self) -> float:
        """From a frame's input to its depth on the host. The median leaves out the warming up."""
        return 1000 * statistics.median(self.times_s)


def _inputs(method: Method, frames: FrameSource, index: int) -> tuple[np.ndarray, np.ndarray | None]:
    pixels = frames.image(index, ALL, ALL) if method.config.inference_image else None
    return frames.sparse_m(index, ALL, ALL), pixels


@torch.no_grad()
def complete(
    method: Method,
    sparse_m: np.ndarray,
    pixels: np.ndarray | None,
    device: torch.device,
    intrinsics: np.ndarray | None = None,
) -> Prediction:
    """One whole frame, in fp32 so that a checkpoint scores the same on any device."""
    image = None if pixels is None else torch.tensor(pixels).permute(2, 0, 1)[None].to(device)
    camera = torch.tensor(intrinsics).float()[None].to(device) if method.config.needs_intrinsics else None
    with hardware.without_tf32(tuned=False):
        return predict(method.eval(), torch.from_numpy(sparse_m)[None, None].to(device), image, camera)


def score(
    method: Method,
    frames: FrameSource,
    index: int,
    device: torch.device,
    metrics: Sequence[Metric] = (),
    seen: Seen | None = None,
) -> FrameScores:
    sparse_m, pixels = _inputs(method, frames, index)
    started = time.perf_counter()
    completed = Completed.of(
        prediction := complete(method, sparse_m, pixels, device, frames.intrinsics(index))
    )
    if seen:
        seen.times_s.append(time.perf_counter() - started)
        seen.first = seen.first or prediction
    return score_completed(completed, sparse_m, frames, index, metrics)


def score_completed(
    completed: Completed, sparse_m: np.ndarray, frames: FrameSource, index: int, metrics: Sequence[Metric]
) -> FrameScores:
    if not completed.is_finite:
        raise Diverged(f"The prediction for {frames.name(index)} is not finite.")
    truth_m = frames.truth_m(index, ALL, ALL)
    if not truth_m.any():
        raise UsageError(f"The ground truth of {frames.name(index)} holds no depth. Remove that file.")
    scores = score_frame(completed.depth_m, truth_m, sparse_m, completed.confidence)
    if functions := {metric.name: metric.function for metric in metrics if metric.function}:
        filled_m = completed.depth_m if scores.coverage == 1 else fill_holes(completed.depth_m)
        offered = {
            "sparse_m": sparse_m,
            "confidence": completed.confidence,
            "intrinsics": frames.intrinsics(index),
        }
        own = {name: _own_score(function, filled_m, truth_m, offered) for name, function in functions.items()}
        scores = replace(
            scores, further=scores.further | {name: own[name] for name in own if math.isfinite(own[name])}
        )
    return FrameScores(frames.name(index), scores)


def _own_score(
    function: Callable[..., float | None],
    predicted_m: np.ndarray,
    truth_m: np.ndarray,
    offered: dict[str, np.ndarray | None],
) -> float:
    """NaN where it is undefined. It gets copies, so that one metric cannot change what the next sees."""
    asked = {
        name: copy.copy(offered[name]) for name in inspect.signature(function).parameters if name in offered
    }
    if any(each is None for each in asked.values()):  # Such as a confidence, from a method that gives none
        return math.nan
    value = function(predicted_m.copy(), truth_m.copy(), **asked)
    return math.nan if value is None else float(value)


def evaluate(
    method: Method,
    frames: FrameSource,
    workers: Workers,
    indices: Iterable[int] | None = None,
    metrics: Sequence[Metric] = (),
    seen: Seen | None = None,
) -> list[FrameScores]:
    """Score each frame exactly once across the workers. All of them get every score, in order."""
    chosen = list(range(len(frames)) if indices is None else indices)
    mine: dict[int, FrameScores] | Diverged
    try:
        mine = {
            at: score(method, frames, chosen[at], workers.device, metrics, seen)
            for at in workers.share(len(chosen))
        }
    except Diverged as error:
        mine = error  # The others would wait for this worker for ever if it left now.
    merged: dict[int, FrameScores] = {}
    for part in workers.gather(mine):
        if isinstance(part, Diverged):
            raise part
        merged |= part
    return [merged[at] for at in range(len(chosen))]
