"""A trial's folder, and the records in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from dcae_core.metrics import MAPPING_CONTRAST, CurvePoint, FrameScores, Scores, mean_scores
from dcae_platform.records import Damaged, Record
from dcae_storage.atomic import SCRATCH_SUFFIX
from dcae_storage.bucket import Location

State = Literal["complete", "pruned", "diverged", "failed"]
# About one grey level of a street's contrast.
_CONSTANT_BELOW = 0.02


class TrialProgress(Record):
    step: int
    curve: list[CurvePoint]
    seconds: float | None = None


class TrialResult(Record):
    state: State
    config: str  # A RunConfig as JSON, so that reading results needs neither PyTorch nor the method's code
    error: str | None = None
    curve: list[CurvePoint] = Field(default_factory=list)
    frame_scores: list[FrameScores] = Field(default_factory=list)
    parameters: int | None = None
    seconds: float | None = None
    latency_ms: float | None = None
    device: str | None = None
    precision: str | None = None
    workers: int | None = None

    @cached_property
    def scores(self) -> Scores | None:
        return mean_scores([frame.scores for frame in self.frame_scores]) if self.frame_scores else None

    def curve_of(self, name: str) -> dict[int, float]:
        return {point.step: point.value for point in self.curve if point.name == name}

    @property
    def constant_mapping(self) -> bool | None:
        """Whether the CNN that maps the image for guidance ended as a constant. None without such a CNN."""
        contrast = self.curve_of(MAPPING_CONTRAST)
        return contrast[max(contrast)] < _CONSTANT_BELOW if contrast else None

    @property
    def flags(self) -> list[str]:
        found = {
            "collapsed to the identity": self.scores and self.scores.collapsed,
            "with a constant mapping": self.constant_mapping,
            self.state: self.state != "complete",
        }
        return [flag for flag, holds in found.items() if holds]


@dataclass(frozen=True)
class TrialFolder:
    path: Location

    @classmethod
    def of(cls, out: Location, trial_id: str) -> "TrialFolder":
        return cls(out / "trials" / trial_id)

    @property
    def model(self) -> Location:
        return self.path / "model.safetensors"

    @property
    def resume(self) -> Location:
        return self.path / "resume.safetensors"

    @property
    def pictures(self) -> Location:
        return self.path / "pictures"

    @property
    def error_log(self) -> Location:
        return self.path / "error.log"

    def result(self) -> TrialResult | None:
        try:
            return TrialResult.read(self.path / "result.json")
        except Damaged:
            return TrialResult(state="failed", config="{}", error="Its result.json is damaged.")

    def progress(self) -> TrialProgress | None:
        return TrialProgress.read(self.path / "progress.json")

    def is_done(self) -> bool:
        """A diverged trial would diverge again. A failed one deserves another try."""
        result = self.result()
        return result is not None and result.state != "failed"

    def report(self, progress: TrialProgress) -> None:
        progress.write(self.path / "progress.json")

    def finish(self, result: TrialResult) -> None:
        result.write(self.path / "result.json")
        (self.path / "progress.json").unlink(missing_ok=True)
        if result.state != "failed":
            for leftover in (self.resume, self.error_log):
                leftover.unlink(missing_ok=True)

    def drop_scratch(self) -> None:
        """Remove the half-written files of a killed worker. Only the holder of the trial's lock may."""
        if isinstance(self.path, Path):
            for scratch in self.path.rglob(f".*{SCRATCH_SUFFIX}"):
                scratch.unlink(missing_ok=True)

    def reopen(self) -> None:
        """Forget how an earlier attempt ended, but keep its checkpoint."""
        if not self.is_done():
            for name in ("result.json", "progress.json"):
                (self.path / name).unlink(missing_ok=True)

    def abandon(self) -> None:
        """Free the checkpoint of a trial that was stopped early."""
        for leftover in (self.resume, self.path / "progress.json"):
            leftover.unlink(missing_ok=True)
