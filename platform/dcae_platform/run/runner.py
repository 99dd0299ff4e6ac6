"""The one runner, for ablations and searches: launch what is not done, and collect."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Protocol

from dcae_core.errors import UsageError
from dcae_platform import plan
from dcae_platform.console import say
from dcae_platform.results.output import study_lock
from dcae_platform.results.study_folder import keep_earlier_table
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_platform.run.job_maker import JobMaker
from dcae_platform.run.monitor import Monitor
from dcae_platform.run.preparation import Prepared
from dcae_platform.run.trial_store import Trial
from dcae_platform.worker.job import JobList, JobSource
from dcae_storage import locks
from dcae_storage.bucket import Location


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
        return JobList(map(maker.job, self._scoring)) if self._scoring else None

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
    from dcae_platform.report.files import write_reports

    for stage in study.stages:
        say(f"First, {stage.plan.title}")
        run_study(stage, cache=cache)
    with _locked(study) as lease:
        monitor, status, files = Monitor(study, lease), "KILLED", list[Location]()
        try:
            with scheduler(study, monitor) if scheduler else nullcontext(FixedSchedule(study)) as schedule:
                say(f"Trials done so far: {schedule.done} of {schedule.total}. Results go to {study.out}")
                for remark in (*study.store.notices(), *study.plan.remarks):
                    say(remark)
                for row in study.outside:
                    row.score()
                if schedule.pending:
                    _launch(study, schedule, monitor, cache, on_train)
                schedule.conclude()
            monitor.collect()
            by_trial = {cell.trial_id: monitor.results[cell.trial_id] for cell in monitor.plan.cells}
            results = StudyResults(study.out, monitor.plan, by_trial, monitor.run_ids)
            lease.check()
            study.precision.keep()
            keep_earlier_table(results)
            results.write()
            schedule.write(results)
            files = [results.folder / RESULTS_FILE, *write_reports(results)]
            status = "FAILED" if any(result.state == "failed" for result in by_trial.values()) else "FINISHED"
        finally:
            monitor.close(status, files)
    return results


@contextmanager
def _locked(study: Prepared) -> Iterator[locks.Lease]:
    """The study is this process's for the block, which Ctrl-C and SIGTERM end in order."""
    folder = study.out / study.plan.name
    try:
        with _stopping_on_sigterm(), locks.locked(study_lock(folder), wait=False) as lease:
            yield lease
    except locks.Held as error:
        raise UsageError(f"Another process is running the study in {folder}. Wait for it to end.") from error
    except locks.Lost as error:
        raise UsageError(f"{error} This one could not renew its lock in time, and has stopped.") from error
    except (KeyboardInterrupt, SystemExit):  # Ray Train turns Ctrl-C into the second.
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


def _launch(study: Prepared, schedule: Schedule, monitor: Monitor, cache: bool, on_train: bool) -> None:
    from dcae_platform.engines.cluster import connected
    from dcae_platform.engines.tune import run_on_tune
    from dcae_platform.run.launch import make_ready

    steps = max(trial.config.budget.steps for trial in (*schedule.pending, *study.trials.values()))
    with connected() as cluster, _stopping_on_sigterm():  # Ray's own handler prints a crash dump.
        placement, maker = make_ready(cluster, study, schedule.pending, schedule.models, cache=cache)
        with monitor.watching(schedule.total, schedule.models * steps):
            if placement.workers == 1 and not on_train:
                return run_on_tune(monitor.following(schedule.all_jobs(maker)), placement, cluster)
            if (training := schedule.training_jobs(maker)) and on_train:
                from dcae_platform.engines.train import run_on_train

                source = monitor.following(training)
                while job := source.take():
                    source.ended(job, run_on_train(job, placement, cluster))
            elif training:
                run_on_tune(monitor.following(training), placement, cluster)
            if scoring := schedule.scoring_jobs(maker):
                run_on_tune(monitor.following(scoring), replace(placement, workers=1), cluster)
