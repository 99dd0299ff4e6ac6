"""A trial's folder, and the records in it."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from dcae_core.errors import UsageError
from dcae_core.metrics import CurvePoint, FrameScores, Scores, mean_scores
from dcae_platform.data.label import DataLabel
from dcae_platform.records.base import Damaged, Record
from dcae_platform.records.provenance import Provenance
from dcae_storage.atomic import SCRATCH_SUFFIX
from dcae_storage.bucket import Location, children, local_copy, size_of

if TYPE_CHECKING:
    from dcae_core.checkpoint import Checkpoint

State = Literal["complete", "pruned", "diverged", "failed"]
# NFS goes on answering "not found" for up to 60 s after another machine has written a file.
VISIBLE_WITHIN_S = 70.0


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
    model_bytes: int | None = None
    model_sha256: str | None = None
    provenance: Provenance | None = None
    faults: dict[str, bool] = Field(default_factory=dict)  # Those that its method looked for
    metrics: dict[str, str] = Field(default_factory=dict)  # The digest of each of the user's that it has

    @classmethod
    def migrated(cls, tree: dict[str, Any]) -> dict[str, Any]:
        """Version 1 stored no faults, and left one to be judged from a curve."""
        contrast = [point["value"] for point in tree["curve"] if point["name"] == "mapping/contrast"]
        return tree | {"faults": {"constant_mapping": contrast[-1] < 0.02} if contrast else {}}

    @cached_property
    def scores(self) -> Scores | None:
        return mean_scores([frame.scores for frame in self.frame_scores]) if self.frame_scores else None

    def lacks(self, metrics: Mapping[str, str]) -> bool:
        """Whether it is yet to be scored with any of these, by name and digest."""
        return self.state == "complete" and not metrics.items() <= self.metrics.items()

    @property
    def started(self) -> str:
        return self.provenance.started if self.provenance else ""

    def curve_of(self, name: str) -> dict[int, float]:
        return {point.step: point.value for point in self.curve if point.name == name}

    @property
    def flags(self) -> list[str]:
        found = {
            "collapsed to the identity": self.scores and self.scores.collapsed,
            **{f"with {name.replace('_', ' ')}": found for name, found in self.faults.items()},
            self.state: self.state != "complete",
        }
        return [flag for flag, holds in found.items() if holds]


# What a job ends with: a result, or where it stands if it was to stop part of the way.
Outcome = TrialResult | TrialProgress


def read_checkpoint(path: Location) -> Checkpoint:
    from dcae_core.checkpoint import Checkpoint  # Reading results must not import PyTorch.

    with local_copy(path) as file:
        return Checkpoint.read(file)


def sha256_of(path: Location) -> str:
    with local_copy(path) as copy, copy.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class TrialFolder:
    path: Location

    @classmethod
    def of(cls, out: Location, trial_id: str) -> TrialFolder:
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

    @property
    def record(self) -> Location:
        return self.path / "result.json"

    @property
    def _failure(self) -> Location:
        return self.path / "failure.json"

    @property
    def plugin(self) -> Location:
        return self.path / "plugin"

    def result(self) -> TrialResult | None:
        """A failure has a file of its own, so that it can never take the place of a finished result."""
        try:
            return TrialResult.read(self.record) or TrialResult.read(self._failure)
        except Damaged:
            damaged = TrialResult(state="failed", config="{}", error="Its record is damaged.")
            return TrialResult.read_if_whole(self._failure) or damaged

    def progress(self) -> TrialProgress | None:
        return TrialProgress.read_if_whole(self.path / "progress.json")

    def data_of(self, result: TrialResult) -> DataLabel | None:
        """What it was trained and scored on. A result of version 1 leaves that to its model."""
        if result.provenance:
            return result.provenance.data
        try:
            return DataLabel.model_validate(read_checkpoint(self.model).notes["data"])
        except FileNotFoundError, UsageError:
            return None

    def has_model(self, result: TrialResult) -> bool:
        """A quick look, by the size alone."""
        size = size_of(self.model)
        return size == result.model_bytes if result.model_bytes else size > 0

    def model_is_whole(self, result: TrialResult) -> bool:
        if not (self.has_model(result) or (self.model in children(self.path) and self.has_model(result))):
            return False  # Listing the folder has made NFS look again.
        if result.model_sha256:
            return sha256_of(self.model) == result.model_sha256
        try:
            return bool(read_checkpoint(self.model))
        except UsageError:
            return False

    def wait_for_files(self, deadline: float | None = None) -> TrialResult | None:
        """The result of a trial that has ended on another machine, once that and its model show here."""
        deadline = deadline or time.monotonic() + VISIBLE_WITHIN_S
        while not ((result := self.result()) and (not result.model_bytes or self.has_model(result))):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.5)
        return result

    def report(self, progress: TrialProgress) -> None:
        progress.write(self.path / "progress.json")

    def finish(self, result: TrialResult) -> TrialResult:
        result.write(self._failure if result.state == "failed" else self.record)
        (self.path / "progress.json").unlink(missing_ok=True)
        if result.state != "failed":
            for leftover in (self.resume, self.error_log, self._failure):
                leftover.unlink(missing_ok=True)
        return result

    def drop_scratch(self) -> None:
        """Remove the half-written files of a killed worker. Only the holder of the trial's lock may."""
        if isinstance(self.path, Path):
            for scratch in self.path.rglob(f".*{SCRATCH_SUFFIX}"):
                scratch.unlink(missing_ok=True)

    def reopen(self) -> None:
        """Forget how an earlier attempt ended, but keep its checkpoint, and any result that is final."""
        for leftover in (self._failure, self.path / "progress.json"):
            leftover.unlink(missing_ok=True)
        if (result := self.result()) and result.state == "failed":
            self.discard_result()

    def discard_result(self) -> None:
        self.record.unlink(missing_ok=True)

    def abandon(self) -> None:
        """Free the checkpoint of a trial that was stopped early."""
        for leftover in (self.resume, self.path / "progress.json"):
            leftover.unlink(missing_ok=True)
