"""What a study hands to an engine, and how a job's errors are kept to itself."""

import errno
import hashlib
import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.metrics import Metric
from dcae_platform import identity
from dcae_platform.data.dataset import Data, StoredData
from dcae_platform.plugins import Plugin
from dcae_platform.records.provenance import Provenance
from dcae_platform.records.trial import Outcome, TrialFolder, TrialResult
from dcae_platform.versions import versions
from dcae_platform.worker.own_metrics import OwnMetric
from dcae_storage import atomic, locks
from dcae_storage.bucket import Location
from dcae_storage.cache import Caching
from dcae_storage.layouts import Layout, layout_class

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
    layout: str
    layout_plugin: Plugin | None
    folder: TrialFolder
    data: StoredData
    provenance: Provenance
    build_cache: Caching
    model: TrialFolder | None = None  # The trial whose model it scores, if it trains none itself
    until: int | None = None  # The step at which it stops with a checkpoint, for a search to judge it
    pretrained: Location | None = None  # A copy of its ImageNet weights, where every node sees it
    init: Location | None = None  # The checkpoint that it starts from
    stage: TrialFolder | None = None  # The trial that makes that checkpoint, if one does
    metrics: tuple[OwnMetric, ...] = ()
    watched: str | None = None  # A further score for its curve, by which a search prunes
    finished: TrialResult | None = None  # Its result, if it is only to be scored with new metrics
    checkpoint_s: float = field(default_factory=checkpoint_interval_s)
    lease: locks.Lease = field(default_factory=locks.Lease)  # On its folder, while an attempt runs

    def config(self) -> RunConfig:
        if self.plugin:
            self.plugin.install()
        return RunConfig.model_validate_json(self.config_json)

    def layout_class(self) -> type[Layout]:
        if self.layout_plugin:
            self.layout_plugin.install()
        return layout_class(self.layout)

    def open_data(self) -> Data:
        self.layout_class()
        return self.data.open()

    def require_code(self) -> None:
        identity.require_code(self.layout_class(), self.config(), self.provenance.code)

    @property
    def metric_digests(self) -> dict[str, str]:
        return {metric.name: metric.digest for metric in self.metrics}

    def load_metrics(self) -> list[Metric]:
        watched = [Metric(self.watched)] if self.watched else []
        return [*watched, *(metric.load() for metric in self.metrics)]

    def store_model(self, content: bytes) -> dict[str, object]:
        """Write it, and the user's files that load it. Returns what the result must record of it."""
        for plugin in filter(None, (self.plugin, self.layout_plugin)):
            for name, source in plugin.files:
                atomic.write(self.folder.plugin / name, source)
        atomic.write(self.folder.model, content)
        return {"model_bytes": len(content), "model_sha256": hashlib.sha256(content).hexdigest()}

    def result(self, **fields: Any) -> TrialResult:
        """With the versions of the process that made it."""
        ours = {"versions": self.provenance.versions | versions()}
        return TrialResult(
            config=self.config_json, provenance=self.provenance.model_copy(update=ours), **fields
        )


class JobSource(Protocol):
    def take(self) -> Job | None:
        """None if there is nothing to do until another job ends. With none running, the work is over."""
        ...

    def ended(self, job: Job, outcome: Outcome) -> None: ...


class JobList:
    """Jobs in their order, each once the model that it scores is there."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._waiting = {job.folder: job for job in jobs}
        self._unfinished = set(self._waiting)

    def take(self) -> Job | None:
        ready = next((job for job in self._waiting.values() if job.model not in self._unfinished), None)
        return ready and self._waiting.pop(ready.folder)

    def ended(self, job: Job, outcome: Outcome) -> None:
        self._unfinished.remove(job.folder)


class RetryPolicy:
    """Tells a pre-empted trial, which gets further each time, from one that kills its own worker."""

    def __init__(self) -> None:
        self._seen: dict[TrialFolder, tuple[int, int]] = {}  # The furthest step, and the deaths since

    def final_result(self, job: Job, error: BaseException) -> TrialResult | None:
        """After `error` has ended an attempt: the trial's result, or None if it deserves another."""
        stop_if_disk_full(error)
        result = job.folder.result()
        if (
            result
            and not result.lacks(job.metric_digests)
            and (result.state == "failed" or _is_final(job, result))
        ):
            return result
        progress, (furthest, deaths) = job.folder.progress(), self._seen.get(job.folder, (0, 0))
        step = progress.step if progress else 0
        self._seen[job.folder] = (step, 1) if step > furthest else (furthest, deaths + 1)
        if self._seen[job.folder][1] < _MAX_DEATHS:
            return None
        message = (
            f"Its worker died {_MAX_DEATHS} times without getting further. If it ran out of memory, lower "
            f"budget.batch_size or --parallel. The last error was: {' '.join(str(error).split()[-40:])}"
        )
        return record_failure(job, error, message)


def _is_final(job: Job, result: TrialResult) -> bool:
    """A diverged trial would diverge again. A failed one deserves another try, and so does a lost model."""
    return result.state != "failed" and (not result.model_sha256 or job.folder.model_is_whole(result))


def attempt(job: Job, run: Callable[[Job], Outcome]) -> Outcome:
    """Call `run` unless the trial is done, perhaps by another study. An error fails this trial only."""
    with locks.locked(job.folder.path / ".lock", wait=True) as lease:
        if result := job.folder.result():
            if _is_final(job, result):
                if not result.lacks(job.metric_digests):
                    return result
                job = replace(job, finished=result)
            elif result.state != "failed":
                job.folder.discard_result()
        job.folder.drop_scratch()
        try:
            return run(replace(job, lease=lease))
        except locks.Lost:
            raise  # No fault of the trial, whose next attempt waits for the new holder.
        except Exception as error:
            return record_failure(job, error)


def stop_if_disk_full(error: BaseException) -> None:
    """That ends the study, since every other trial would train only to lose its work."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise error


def record_failure(job: Job, error: BaseException, message: str = "") -> TrialResult:
    stop_if_disk_full(error)
    atomic.write(job.folder.error_log, "".join(traceback.format_exception(error)).encode(errors="replace"))
    message = message or " ".join(str(error).split()) or type(error).__name__
    return job.folder.finish(job.result(state="failed", error=message[:500]))
