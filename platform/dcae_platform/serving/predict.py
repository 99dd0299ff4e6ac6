"""Completing a user's files. A bad one is named, and costs no other its result."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from dcae_core.errors import UsageError
from dcae_platform.console import PROGRESS
from dcae_platform.model import Model
from dcae_platform.serving.inputs import Frame, Input
from dcae_platform.serving.views import point_cloud, preview
from dcae_storage import atomic, codec
from dcae_storage.bucket import Location, location
from dcae_storage.errors import DataError
from dcae_storage.work import threaded

PREVIEWS, POINTS = "preview", "points"


@dataclass(frozen=True)
class _Step:
    input: Input
    frame: Frame | None = None
    depth_m: np.ndarray | None = None
    fault: str = ""


def completed(
    model: Model, inputs: list[Input], store: Callable[[Input, Frame, np.ndarray], None]
) -> list[str]:
    """Read and store on threads, while this one computes. Returns the faults."""

    def read(step: _Step) -> _Step:
        return replace(step, frame=step.input.read())

    def compute(step: _Step) -> _Step:
        assert step.frame
        return replace(step, depth_m=model(step.frame.sparse_m, step.frame.image))

    def write(step: _Step) -> _Step:
        assert step.frame and step.depth_m is not None
        store(step.input, step.frame, step.depth_m)
        return step

    steps: Iterable[_Step] = threaded(_guarded(read, OSError), map(_Step, inputs))
    steps = threaded(_guarded(write), map(_guarded(compute), steps))
    return [step.fault for step in PROGRESS.track(steps, len(inputs), "Predicting") if step.fault]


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
    model: Model, inputs: list[Input], out: Location, *, previews: bool, clouds: bool
) -> list[str]:
    """Write OUT/NAME.png for each input, and return the faults."""
    _require_free(inputs, out)

    def store(given: Input, frame: Frame, depth_m: np.ndarray) -> None:
        atomic.write(out / f"{given.name}.png", codec.prediction_png(depth_m, frame.scale))
        if previews:
            atomic.write(out / f"{PREVIEWS}/{given.name}.jpg", preview(frame.sparse_m, depth_m))
        if clouds and frame.intrinsics:
            atomic.write(out / f"{POINTS}/{given.name}.ply", point_cloud(frame, depth_m))

    return completed(model, inputs, store)


def _require_free(inputs: list[Input], out: Location) -> None:
    """Only earlier predictions may be replaced, and not those that are this command's input."""
    sources = {location(given.sparse) for given in inputs}
    for target in (out / f"{given.name}.png" for given in inputs):
        if target.exists() and (location(target) in sources or not codec.is_prediction(target)):
            raise UsageError(f"A prediction would overwrite {target}. Give another --out.")
