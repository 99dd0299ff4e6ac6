"""The one runner, for ablations and searches: launch what is not done, and collect."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from dcae_core.errors import UsageError
from dcae_platform import plan
from dcae_platform.console import say
from dcae_platform.results.output import study_lock
from dcae_platform.results.study_folder import keep_earlier_table
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_platform.run.job_maker import JobMaker
from dcae_platform.run.monitor import Monitor
from dcae_platform.run.preparation import Prepared
from dcae_platform.run.rounds import next_round, resumed
from dcae_platform.run.trial_store import Trial
from dcae_platform.run.worst_frames import draw_worst_frames
from dcae_platform.worker.job import JobList, JobSource
from dcae_storage import locks
from dcae_storage.bucket import Location

if TYPE_CHECKING:
    from dcae_platform.engines.cluster import Cluster

_INTERIM_TABLE_S = 300  # After rounds that took longer, there is a table to read while the next one runs.


class Schedule(Protocol):
    """Which trials a study runs, and in what order. It is all that an ablation and a search differ in."""

    total: int  # Rows of the table
    done: int
    models: int  # That it trains in all, counting the finished ones
    pending: list[Trial]  # A search gives samples, since it has yet to draw its trials.

    def training_jobs(self, maker: JobMaker) -> JobSource | None: ...

    def scoring_jobs(self, maker: JobMaker) -> JobSource | None:
        """Those that need one worker, however many a training has."""
        ...

    def all_jobs(self, maker: JobMaker) -> JobSource: ...

    def conclude(self) -> None:
        """Called once every job has ended, before the table is made."""

    def write(self, results: StudyResults) -> None:
        """Its own files, beside the table."""


Scheduler = Callable[[Prepared, Monitor], AbstractContextManager[Schedule]]


class FixedSchedule:
    """The trials of a plan that is known beforehand."""

    def __init__(self, study: Prepared) -> None:
        study.plan.write(study.out / study.plan.name / plan.FILE_NAME)
        self.pending, rows = study.pending(), {cell.trial_id for cell in study.plan.trials}
        self.total, self.done = len(rows), len(rows - {trial.id for trial in self.pending})
        self.models = len({cell.model_id or cell.trial_id for cell in study.plan.trials})
        self._training = [trial for trial in self.pending if study.needs_training(trial)]
        self._scoring = [trial for trial in self.pending if not study.needs_training(trial)]
        for trial in self.pending:
            study.folder(trial.id).reopen()

    def training_jobs(self, maker: JobMaker) -> JobSource | None:
        return JobList(map(maker.job, self._training)) if self._training else None

    def scoring_jobs(self, maker: JobMaker) -> JobSource | None:
        left = [trial for trial in self._scoring if not maker.study.store.result(trial.id)]
        return JobList(map(maker.job, left)) if left else None

    def all_jobs(self, maker: JobMaker) -> JobSource:
        """The short ones go last, where they fill the slots that the last trainings leave idle."""
        return JobList(map(maker.job, [*self._training, *self._scoring]))

    def conclude(self) -> None:
        pass

    def write(self, results: StudyResults) -> None:
        pass


def run_study(
    study: Prepared, scheduler: Scheduler | None = None, *, cache: bool = True, on_train: bool = False
) -> StudyResults:
    """Run the trials that are not done, write the table and the report, and leave MLflow in order.

    `on_train` puts even a lone worker on Ray Train, which is how `dcae train` runs.
    """
    with _stopping_on_sigterm(), ExitStack() as stack:
        return _run(study, scheduler, _Launcher(stack, cache), on_train)


def _run(study: Prepared, scheduler: Scheduler | None, launcher: _Launcher, on_train: bool) -> StudyResults:
    with _locked(study) as lease:
        monitor, status, files = Monitor(study, lease), "KILLED", list[Location]()
        written_at, told = time.monotonic(), False
        try:
            while True:
                for stage in study.stages:
                    if not told or stage.pending():
                        say(f"First, {stage.plan.title}")
                    _run(stage, None, launcher, False)
                with (
                    scheduler(study, monitor) if scheduler else nullcontext(FixedSchedule(study)) as schedule
                ):
                    if not told:
                        _introduce(study, schedule)
                    for row in study.outside:
                        row.score()
                    if schedule.pending:
                        launcher.launch(study, schedule, monitor, on_train)
                    schedule.conclude()
                monitor.collect()
                by_trial = {cell.trial_id: monitor.results[cell.trial_id] for cell in monitor.plan.cells}
                results, told = StudyResults(study.out, monitor.plan, by_trial, monitor.run_ids), True
                if not (grown := next_round(study)):
                    break
                if time.monotonic() - written_at > _INTERIM_TABLE_S:
                    _write(study, schedule, results, lease)
                    written_at = time.monotonic()
                monitor.follow(study := resumed(grown))
            files = _write(study, schedule, results, lease)
            status = "FAILED" if any(result.state == "failed" for result in by_trial.values()) else "FINISHED"
        finally:
            monitor.close(status, files)
    return results


def _introduce(study: Prepared, schedule: Schedule) -> None:
    say(f"Trials done so far: {schedule.done} of {schedule.total}. Results go to {study.out}")
    if schedule.pending and (looks := study.plan.design.looks):
        say(f"Comparisons that stay open get more seeds, up to {looks[-1]} (--max-seeds).")
    for remark in (*study.store.notices(), *study.plan.remarks):
        say(remark)


def _write(study: Prepared, schedule: Schedule, results: StudyResults, lease: locks.Lease) -> list[Location]:
    from dcae_platform.report.files import write_reports

    lease.check()
    study.precision.keep()
    keep_earlier_table(results)
    results.write()
    schedule.write(results)
    draw_worst_frames(study, results)
    return [results.folder / RESULTS_FILE, *write_reports(results)]


@contextmanager
def _locked(study: Prepared) -> Iterator[locks.Lease]:
    """The study is this process's for the block, which Ctrl-C ends in order."""
    folder = study.out / study.plan.name
    try:
        with locks.locked(study_lock(folder), wait=False) as lease:
            yield lease
    except locks.Held as error:
        raise UsageError(f"Another process is running the study in {folder}. Wait for it to end.") from error
    except locks.Lost as error:
        raise UsageError(f"{error} This one could not renew its lock in time, and has stopped.") from error
    except KeyboardInterrupt, SystemExit:  # Ray Train turns Ctrl-C into the second.
        raise UsageError("Stopped. The same command resumes the study.") from None


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """As on Ctrl-C. The handler of the program that called is put back afterwards."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


class _Launcher:
    """It joins or starts Ray for the first job, and keeps it for all of a study's stages and rounds."""

    def __init__(self, stack: ExitStack, cache: bool) -> None:
        self._stack, self._cache = stack, cache

    @cached_property
    def _cluster(self) -> Cluster:
        from dcae_platform.engines.cluster import connected

        cluster = self._stack.enter_context(connected())
        if threading.current_thread() is threading.main_thread():
            signal.signal(
                signal.SIGTERM, signal.default_int_handler
            )  # Ray's own handler prints a crash dump.
        return cluster

    def launch(self, study: Prepared, schedule: Schedule, monitor: Monitor, on_train: bool) -> None:
        from dcae_platform.engines.tune import run_on_tune
        from dcae_platform.run.launch import make_ready

        steps = max(trial.config.budget.steps for trial in (*schedule.pending, *study.trials.values()))
        with monitor.warming_up():
            cluster = self._cluster
            placement, maker = make_ready(
                cluster, study, schedule.pending, schedule.models, cache=self._cache
            )
        with monitor.watching(schedule.total, schedule.models * steps):
            if placement.workers == 1 and not on_train:
                return run_on_tune(monitor.following(schedule.all_jobs(maker)), placement, cluster)
            if (training := schedule.training_jobs(maker)) and on_train:
                from dcae_platform.engines.train import meanwhile, run_on_train

                source = monitor.following(training)
                short = schedule.scoring_jobs(maker) if cluster.embedded and not placement.gpus else None
                with meanwhile([job for job in iter(short.take, None) if not job.model] if short else []):
                    while job := source.take():
                        source.ended(job, run_on_train(job, placement, cluster))
            elif training:
                run_on_tune(monitor.following(training), placement, cluster)
            if scoring := schedule.scoring_jobs(maker):
                run_on_tune(monitor.following(scoring), replace(placement, workers=1), cluster)
