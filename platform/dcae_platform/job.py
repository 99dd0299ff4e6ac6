"""What a study hands to an engine, and how a job's errors are kept to itself."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from dcae_core.config import RunConfig
from dcae_platform.data import StoredData
from dcae_platform.plugins import Plugin
from dcae_platform.trial import TrialFolder, TrialResult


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
    pretrained: Path | None = None  # A copy of its ImageNet weights, where every node sees it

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


def attempt(job: Job, run: Callable[[], None]) -> None:
    """Call `run` unless the trial is done, perhaps by another study. An error fails this trial only."""
    job.folder.path.mkdir(parents=True, exist_ok=True)
    with FileLock(job.folder.path / ".lock"):
        if job.folder.is_done():
            return
        try:
            run()
        except Exception as error:
            record_failure(job, error)


def record_failure(job: Job, error: BaseException) -> None:
    job.folder.path.mkdir(parents=True, exist_ok=True)
    job.folder.error_log.write_text("".join(traceback.format_exception(error)), encoding="utf-8")
    # Ray wraps a worker's error in its traceback, whose last line is the message.
    message = (str(error).strip() or type(error).__name__).splitlines()[-1]
    job.folder.finish(TrialResult(state="failed", config=job.config_json, error=message))


def require_trace(job: Job) -> None:
    """Fail a job that has ended, if the driver sees nothing of its work."""
    if job.folder.result() is None and not (job.until and job.folder.progress()):
        record_failure(job, RuntimeError(f"No result arrived. Every node must see {job.folder.path}."))
