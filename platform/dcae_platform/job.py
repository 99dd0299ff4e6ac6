"""What a study hands to an engine, and how a job's errors are kept to itself."""

import errno
import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform.data import StoredData
from dcae_platform.plugins import Plugin
from dcae_platform.trial import TrialFolder, TrialResult
from dcae_storage import atomic, locks
from dcae_storage.bucket import Location

_MAX_DEATHS = 3


def checkpoint_interval_s() -> float:
    try:
        return float(os.environ.get("DCAE_CHECKPOINT_SECONDS", 30))
    except ValueError as error:
        raise UsageError("DCAE_CHECKPOINT_SECONDS must be a number of seconds.") from error


@dataclass(frozen=True)
class Job:
    config_json: str  # A worker can parse it only once the plugin is in.
    plugin: Plugin | None
    folder: TrialFolder
    data: StoredData
    code_digest: str
    build_cache: bool
    model: TrialFolder | None = None  # The trial whose model it scores, if it trains none itself
    until: int | None = None  # The step at which it stops with a checkpoint, for a search to judge it
    pretrained: Location | None = None  # A copy of its ImageNet weights, where every node sees it
    checkpoint_s: float = field(default_factory=checkpoint_interval_s)

    def config(self) -> RunConfig:
        if self.plugin:
            self.plugin.install()
        return RunConfig.model_validate_json(self.config_json)


class JobSource(Protocol):
    def take(self) -> Job | None:
        """None if there is nothing to do until another job ends. With none running, the work is over."""
        ...

    def ended(self, job: Job) -> None: ...


class JobList:
    """Jobs in their order, each once the model that it scores is there."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._waiting = {job.folder: job for job in jobs}
        self._unfinished = set(self._waiting)

    def take(self) -> Job | None:
        ready = next((job for job in self._waiting.values() if job.model not in self._unfinished), None)
        return ready and self._waiting.pop(ready.folder)

    def ended(self, job: Job) -> None:
        self._unfinished.remove(job.folder)


class Deaths:
    """Tells a pre-empted trial, which gets further each time, from one that kills its own worker."""

    def __init__(self) -> None:
        self._seen: dict[TrialFolder, tuple[int, int]] = {}  # The furthest step, and the deaths since

    def survives(self, job: Job, error: BaseException) -> bool:
        """After `error` has ended an attempt: whether to make another. If not, the trial has a result."""
        stop_if_disk_full(error)
        if job.folder.result():
            return False
        progress, (furthest, deaths) = job.folder.progress(), self._seen.get(job.folder, (0, 0))
        step = progress.step if progress else 0
        self._seen[job.folder] = (step, 1) if step > furthest else (furthest, deaths + 1)
        if self._seen[job.folder][1] < _MAX_DEATHS:
            return True
        message = (
            f"Its worker died {_MAX_DEATHS} times without getting further. If it ran out of memory, lower "
            "budget.batch_size or --parallel."
        )
        record_failure(job, error, message)
        return False


def attempt(job: Job, run: Callable[[], None]) -> None:
    """Call `run` unless the trial is done, perhaps by another study. An error fails this trial only."""
    with locks.locked(job.folder.path / ".lock", wait=True):
        if job.folder.is_done():
            return
        job.folder.drop_scratch()
        try:
            run()
        except Exception as error:
            record_failure(job, error)


def stop_if_disk_full(error: BaseException) -> None:
    """That ends the study, since every other trial would train only to lose its work."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise error


def record_failure(job: Job, error: BaseException, message: str = "") -> None:
    stop_if_disk_full(error)
    atomic.write(job.folder.error_log, "".join(traceback.format_exception(error)).encode(errors="replace"))
    message = message or " ".join(str(error).split()) or type(error).__name__
    job.folder.finish(TrialResult(state="failed", config=job.config_json, error=message[:500]))


def require_trace(job: Job) -> None:
    """Fail a job that has ended, if the driver sees nothing of its work."""
    if job.folder.result() is None and not (job.until and job.folder.progress()):
        record_failure(job, RuntimeError(f"No result arrived. Every node must see {job.folder.path}."))
