"""Running a study: launch what is not done, and collect."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from dcae_core.errors import UsageError
from dcae_platform import plan
from dcae_platform.console import say
from dcae_platform.job import JobList
from dcae_platform.monitor import Monitor
from dcae_platform.output import study_lock
from dcae_platform.preparation import Prepared
from dcae_platform.results import RESULTS_FILE, StudyResults
from dcae_platform.study_folder import keep_earlier_table
from dcae_platform.trial_store import Trial
from dcae_storage import locks
from dcae_storage.bucket import Location


def run_study(study: Prepared, *, cache: bool = True, on_train: bool = False) -> StudyResults:
    """Run the trials that are not done, and write the results and the report.

    `on_train` puts even a lone worker on Ray Train, which is how `dcae train` runs.
    """
    with locked(study) as lease:
        study.plan.write(study.out / study.plan.name / plan.FILE_NAME)
        pending, trials = study.pending(), {cell.trial_id for cell in study.plan.trials}
        announce(study, len(trials - {trial.id for trial in pending}), len(trials))
        for trial in pending:
            study.folder(trial.id).reopen()
        return monitored(
            study,
            lease,
            lambda monitor: _launch(study, pending, monitor, cache, on_train) if pending else None,
        )


def announce(study: Prepared, done: int, total: int) -> None:
    say(f"Trials done so far: {done} of {total}. Results go to {study.out}")
    for remark in (*study.store.notices(), *study.plan.remarks):
        say(remark)


@contextmanager
def locked(study: Prepared) -> Iterator[locks.Lease]:
    """The study is this process's for the block, which Ctrl-C and SIGTERM end in order."""
    folder = study.out / study.plan.name
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with locks.locked(study_lock(folder), wait=False) as lease:
            yield lease
    except locks.Held as error:
        raise UsageError(f"Another process is running the study in {folder}. Wait for it to end.") from error
    except locks.Lost as error:
        raise UsageError(f"{error} This one could not renew its lock in time, and has stopped.") from error
    except (KeyboardInterrupt, SystemExit):  # Ray Train turns Ctrl-C into the second.
        raise UsageError("Stopped. The same command resumes the study.") from None


def monitored(study: Prepared, lease: locks.Lease, work: Callable[[Monitor], None]) -> StudyResults:
    """Do the work, write what came of it, and leave MLflow in order however it ends."""
    from dcae_platform.report.files import write_reports

    monitor = Monitor(study, lease)
    status, files = "KILLED", list[Location]()
    try:
        work(monitor)
        monitor.collect()
        by_trial = {cell.trial_id: monitor.results[cell.trial_id] for cell in monitor.plan.cells}
        results = StudyResults(study.out, monitor.plan, by_trial, monitor.run_ids)
        lease.check()
        study.precision.keep()
        keep_earlier_table(results)
        results.write()
        files = [results.folder / RESULTS_FILE, *write_reports(results)]
        status = "FAILED" if any(result.state == "failed" for result in by_trial.values()) else "FINISHED"
    finally:
        monitor.close(status, files)
    return results


def _launch(study: Prepared, pending: list[Trial], monitor: Monitor, cache: bool, on_train: bool) -> None:
    from dcae_platform.engines.tune import run_on_tune
    from dcae_platform.launch import launched

    models = len({cell.model_id or cell.trial_id for cell in study.plan.trials})
    with (
        launched(study, pending, models, cache=cache) as launch,
        monitor.watching(
            sum(trial.config.trains for trial in study.trials.values()), models * study.plan.trials[0].steps
        ),
    ):
        cluster, placement = launch.cluster, launch.placement
        training = [launch.maker.job(trial) for trial in pending if trial.config.trains_here]
        alone = [launch.maker.job(trial) for trial in pending if not trial.config.trains_here]
        if on_train:
            from dcae_platform.engines.train import run_on_train

            source = monitor.following(JobList(training))
            while job := source.take():
                source.ended(job, run_on_train(job, placement, cluster))
        elif placement.workers == 1:
            # The short jobs go last, where they fill the slots that the last trainings leave idle.
            alone = training + alone
        elif training:
            run_on_tune(monitor.following(JobList(training)), placement, cluster)
        if alone:
            run_on_tune(monitor.following(JobList(alone)), replace(placement, workers=1), cluster)
