"""Completing a user's files. A bad one is named, and costs no other its result."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from dcae_core.errors import UsageError
from dcae_core.evaluator import Completed
from dcae_platform.console import PROGRESS
from dcae_platform.inference.inputs import Frame, Input
from dcae_platform.inference.model import Model
from dcae_platform.inference.ownership import require_free
from dcae_platform.inference.views import point_cloud, preview
from dcae_storage import atomic, codec, predictions
from dcae_storage.bucket import Location
from dcae_storage.errors import DataError
from dcae_storage.work import threaded

_COARSE, _MANY_HOLES = 0.01, 0.05


@dataclass(frozen=True)
class _Step:
    input: Input
    frame: Frame | None = None
    completed: Completed | None = None
    fault: str = ""
    remarks: tuple[str, ...] = ()


def completed(
    model: Model,
    inputs: list[Input],
    store: Callable[[Input, Frame, Completed], Iterable[str]],
    *,
    dense: bool,
) -> list[str]:
    """Read and store on threads, while this one computes. Returns the faults. `store` returns remarks."""

    def read(step: _Step) -> _Step:
        return replace(step, frame=step.input.read())

    def compute(step: _Step) -> _Step:
        assert step.frame
        return replace(
            step,
            completed=model.predict(
                step.frame.sparse_m, step.frame.image, step.frame.intrinsics, dense=dense
            ),
        )

    def write(step: _Step) -> _Step:
        assert step.frame and step.completed
        return _Step(
            step.input, remarks=(*step.frame.remarks, *store(step.input, step.frame, step.completed))
        )

    steps: Iterable[_Step] = threaded(_guarded(read, OSError), map(_Step, inputs))
    steps = threaded(_guarded(write), map(_guarded(compute), steps))
    done = list(PROGRESS.track(steps, len(inputs), "Predicting"))
    _tell(done)
    return [step.fault for step in done if step.fault]


def _tell(steps: list[_Step]) -> None:
    """Each kind of remark once, with the figures of the first frame that it is for."""
    kinds: dict[str, list[str]] = {}
    for step in steps:
        for remark in step.remarks:
            kinds.setdefault(re.sub(r"[\d.,]+", "", remark), []).append(f"{step.input.sparse}: {remark}")
    for first, *others in kinds.values():
        PROGRESS.note(f"{first} It is alike in {len(others):,} more frames." if others else first)


def _guarded(stage: Callable[[_Step], _Step], *also: type[Exception]) -> Callable[[_Step], _Step]:
    faults: tuple[type[Exception], ...] = (DataError, UsageError, *also)

    def run(step: _Step) -> _Step:
        try:
            return step if step.fault else stage(step)
        except faults as error:
            named = str(error) if isinstance(error, DataError) else f"{step.input.sparse}: {error}"
            return _Step(step.input, fault=named)

    return run


def predict_files(
    model: Model,
    inputs: list[Input],
    out: Location,
    *,
    previews: bool,
    clouds: bool,
    confidences: bool = False,
    dense: bool = False,
) -> list[str]:
    """Write OUT/NAME.png for each input, and return the faults."""
    if confidences and not model.gives_confidence():
        raise UsageError(f"{model.config.method.name} gives no confidence. Leave out --confidence.")
    wanted = {
        predictions.PREVIEW: previews,
        predictions.POINTS: clouds,
        predictions.METRES: True,
        predictions.CONFIDENCE: confidences,
    }
    require_free(inputs, out, [pattern for pattern, written in wanted.items() if written])

    def store(given: Input, frame: Frame, completed: Completed) -> list[str]:
        depth_m, remarks, exact = completed.depth_m, [], out / predictions.METRES.format(given.name)
        if loss := _loss(frame, depth_m):
            atomic.write(exact, predictions.npy_of(depth_m))
            remarks.append(f"{loss} The exact depth is in {exact.parent}, as float metres.")
        else:
            exact.unlink(missing_ok=True)  # That of an earlier prediction
        atomic.write(out / f"{given.name}.png", predictions.png_of(depth_m, frame.scale))
        if confidences and completed.confidence is not None:
            path = out / predictions.CONFIDENCE.format(given.name)
            atomic.write(path, predictions.confidence_png_of(completed.confidence))
        if previews:
            atomic.write(out / predictions.PREVIEW.format(given.name), preview(frame.sparse_m, depth_m))
        if clouds:
            atomic.write(out / predictions.POINTS.format(given.name), point_cloud(frame, depth_m))
        if dense and (holes := np.mean(depth_m[frame.sparse_m.any(axis=1).argmax() :] <= 0)) > _MANY_HOLES:
            remarks.append(
                f"{holes:.0%} of the prediction is holes, where this method had too few points near."
            )
        return remarks

    return completed(model, inputs, store, dense=dense)


def _loss(frame: Frame, depth_m: np.ndarray) -> str | None:
    """What 16 bits at the frame's scale cannot hold."""
    if depth_m.max() >= (limit_m := (codec.LARGEST_CODE - 0.5) / frame.scale):
        return (
            f"at {frame.scale:g} to the metre, the PNG is clipped at {limit_m:.1f} m, "
            f"and the prediction reaches {depth_m.max():.1f} m."
        )
    codes = frame.sparse_m[frame.sparse_m > 0] * frame.scale
    if np.any(np.abs(np.rint(codes) - codes) > _COARSE * codes):
        nearest_m = codes.min() / frame.scale
        return f"the PNG's steps of {1000 / frame.scale:.1f} mm are coarse for depths from {nearest_m:.3f} m."
    return None
