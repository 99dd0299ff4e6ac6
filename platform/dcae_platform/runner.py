"""Running a study: launch what is not done, and collect."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from dcae_core.errors import UsageError
from dcae_platform import plan
from dcae_platform.console import say
from dcae_platform.job import JobList, require_trace
from dcae_platform.monitor import Monitor
from dcae_platform.placement import Placement, Request, place
from dcae_platform.preparation import JobMaker, Prepared
from dcae_platform.results import RESULTS_FILE, StudyResults

if TYPE_CHECKING:
    from dcae_platform.engines.cluster import Cluster


def run_study(study: Prepared, *, cache: bool = True, on_train: bool = False) -> StudyResults:
    """Run the trials that are not done, and write the results and the report.

    `on_train` puts even a lone worker on Ray Train, which is how `dcae train` runs.
    """
    with locked(study):
        study.plan.write(study.out / study.plan.name / plan.FILE_NAME)
        pending, trials = study.pending(), {cell.trial_id for cell in study.plan.trials}
        say(f"Trials done so far: {len(trials - set(pending))} of {len(trials)}. Results go to {study.out}")
        for remark in study.plan.remarks:
            say(remark)
        for trial_id in pending:
            study.folder(trial_id).reopen()
        maker = JobMaker.for_runs(study, pending.values(), cache=cache) if pending else None
        return monitored(study, lambda monitor: _launch(maker, monitor, on_train) if maker else None)


@contextmanager
def locked(study: Prepared) -> Iterator[None]:
    folder = study.out / study.plan.name
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UsageError(f"Another process is running the study in {folder}. Wait for it to end.") from error
    with lock:
        yield


def monitored(study: Prepared, work: Callable[[Monitor], None]) -> StudyResults:
    """Do the work, write what came of it, and leave MLflow in order however it ends."""
    from dcae_platform.report.files import write_reports

    monitor = Monitor(study.out, study.plan, study.configs)
    status, files = "KILLED", list[Path]()
    try:
        work(monitor)
        monitor.collect()
        by_trial = {cell.trial_id: monitor.results[cell.trial_id] for cell in monitor.plan.cells}
        results = StudyResults(study.out, monitor.plan, by_trial, monitor.run_ids)
        results.write()
        files = [results.folder / RESULTS_FILE, *write_reports(results)]
        status = "FAILED" if any(result.state == "failed" for result in by_trial.values()) else "FINISHED"
    except (KeyboardInterrupt, SystemExit):  # Ray Train turns Ctrl-C into the second.
        raise UsageError("Stopped. The same command resumes the study.") from None
    finally:
        monitor.close(status, files)
    return results


@contextmanager
def on_ray(request: Request, trials: int) -> Iterator[tuple["Cluster", Placement]]:
    """`trials` counts finished ones too, so that a resumed trial has the threads, and rounding, it had."""
    from dcae_platform.engines.cluster import connected

    with connected() as cluster:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's own handler prints a crash dump.
        placement = place(request, cluster.nodes, trials)
        say(f"Running on {'an embedded Ray' if cluster.embedded else 'the Ray cluster'}: {placement}.")
        yield cluster, placement


def _launch(maker: JobMaker, monitor: Monitor, on_train: bool) -> None:
    from dcae_platform.engines.tune import run_on_tune

    study = maker.study
    pending = study.pending().values()
    training = [maker.job(config) for config in pending if config.trains_here]
    scoring = [maker.job(config) for config in pending if not config.trains_here]
    models = len({cell.model_id or cell.trial_id for cell in study.plan.trials})
    with (
        on_ray(study.request, models) as (cluster, placement),
        monitor.watching(
            sum(config.trains for config in study.configs.values()), models * study.plan.trials[0].steps
        ),
    ):
        if on_train:
            from dcae_platform.engines.train import run_on_train

            for job in training:
                run_on_train(job, placement, cluster)
                require_trace(job)
        elif placement.workers == 1:
            # The short jobs go last, where they fill the slots that the last trainings leave idle.
            run_on_tune(JobList(training + scoring), placement, cluster, study.out)
            return
        elif training:
            run_on_tune(JobList(training), placement, cluster, study.out)
        if scoring:
            lone = place(Request(1, placement.cpus, placement.gpus), cluster.nodes, len(scoring))
            run_on_tune(JobList(scoring), lone, cluster, study.out)
