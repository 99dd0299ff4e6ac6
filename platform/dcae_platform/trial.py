"""A trial's folder, and the records in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from dcae_core.metrics import CurvePoint, FrameScores, Scores, mean_scores
from dcae_platform.records import Record

State = Literal["complete", "diverged", "failed"]


class TrialProgress(Record):
    step: int
    curve: list[CurvePoint]


class TrialResult(Record):
    state: State
    config: str  # A RunConfig as JSON, so that reading results needs neither PyTorch nor the method's code
    error: str | None = None
    curve: list[CurvePoint] = Field(default_factory=list)
    frame_scores: list[FrameScores] = Field(default_factory=list)
    parameters: int | None = None
    seconds: float | None = None
    device: str | None = None
    precision: str | None = None
    workers: int | None = None

    @cached_property
    def scores(self) -> Scores | None:
        return mean_scores([frame.scores for frame in self.frame_scores]) if self.frame_scores else None


@dataclass(frozen=True)
class TrialFolder:
    path: Path

    @classmethod
    def of(cls, out: Path, trial_id: str) -> "TrialFolder":
        return cls(out / "trials" / trial_id)

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def resume(self) -> Path:
        return self.path / "resume.safetensors"

    @property
    def pictures(self) -> Path:
        return self.path / "pictures"

    @property
    def error_log(self) -> Path:
        return self.path / "error.log"

    def result(self) -> TrialResult | None:
        return TrialResult.read(self.path / "result.json")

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
            for leftover in (self.resume, self.error_log, *self.path.glob(".*.partial")):
                leftover.unlink(missing_ok=True)

    def reopen(self) -> None:
        """Forget how an earlier attempt ended, but keep its checkpoint."""
        if not self.is_done():
            for name in ("result.json", "progress.json"):
                (self.path / name).unlink(missing_ok=True)
