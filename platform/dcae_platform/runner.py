"""Running a study: expand, inspect, launch, collect."""

import signal
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform import identity, plan
from dcae_platform.console import PROGRESS, say
from dcae_platform.data import Data
from dcae_platform.job import Job, record_failure
from dcae_platform.monitor import Monitor
from dcae_platform.placement import Request, place
from dcae_platform.plan import Cell, Plan
from dcae_platform.results import RESULTS_FILE, StudyResults
from dcae_platform.study import Ablation
from dcae_platform.trial import TrialFolder


@dataclass(frozen=True)
class Prepared:
    """A study that has passed every check which needs no compute."""

    plan: Plan
    configs: dict[str, RunConfig]
    data: Data
    out: Path
    request: Request


def prepare(
    study: Ablation, budget_name: str, seeds: int, data_path: Path | None, out: Path, request: Request
) -> Prepared:
    runs = study.expand(seeds)
    for size in {run.config.budget.batch_size for run in runs if not run.reference}:
        if size % request.workers:
            raise UsageError(
                f"A batch of {size} cannot be split evenly among {request.workers} workers. "
                "Change --workers, or --set budget.batch_size to a multiple of it."
            )
    data = Data.open(data_path, PROGRESS)
    for config in {run.config.changed({"seed": 0}) for run in runs}:
        data.require(config)
    label = data.label(study.base)
    cells = [
        Cell(
            trial_id=identity.trial_id(run.config, label),
            variant=run.variant,
            factors=run.factors,
            seed=run.config.seed,
            steps=run.config.budget.steps,
            reference=run.reference,
        )
        for run in runs
    ]
    expanded = Plan(
        name=study.name,
        question=study.question.strip(),
        key=identity.study_key(study.base, study.across, label),
        baseline=next(iter(study.variants)),
        budget=f"{budget_name}: {study.base.budget}",
        data=label,
        published=study.published,
        cells=cells,
    )
    configs = {cell.trial_id: run.config for cell, run in zip(cells, runs, strict=True)}
    return Prepared(expanded, configs, data, out, request)


def run_study(study: Prepared, *, cache: bool = True, on_train: bool = False) -> StudyResults:
    """Run the trials that are not done, and write the results and the report.

    `on_train` puts even a lone worker on Ray Train, which is how `dcae train` runs.
    """
    from dcae_platform.report.html import write_report

    folder = study.out / study.plan.name
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UsageError(f"Another process is running the study in {folder}. Wait for it to end.") from error
    with lock:
        study.plan.write(folder / plan.FILE_NAME)
        jobs = _pending_jobs(study, cache)
        monitor = Monitor(study.out, study.plan, study.configs)
        status, files = "KILLED", []
        try:
            if jobs:
                _launch(study, jobs, monitor, on_train)
            monitor.collect()
            results = StudyResults(study.out, study.plan, monitor.results, monitor.run_ids)
            results.write()
            files = [folder / RESULTS_FILE, write_report(results)]
            failed = any(result.state == "failed" for result in monitor.results.values())
            status = "FAILED" if failed else "FINISHED"
        except (KeyboardInterrupt, SystemExit):  # Ray Train turns Ctrl-C into the second.
            raise UsageError("Stopped. The same command resumes the study.") from None
        finally:
            monitor.close(status, files)
    return results


def _pending_jobs(study: Prepared, cache: bool) -> list[Job]:
    folders = {trial_id: TrialFolder.of(study.out, trial_id) for trial_id in study.configs}
    pending = {
        trial_id: study.configs[trial_id] for trial_id, folder in folders.items() if not folder.is_done()
    }
    trials = {cell.trial_id for cell in study.plan.trials}
    say(f"Trials done so far: {len(trials - set(pending))} of {len(trials)}. Results go to {study.out}")
    if not pending:
        return []

    # Packing decodes every frame once, which a short study on a large data set would never earn back.
    reads = sum(config.budget.steps * config.budget.batch_size for config in pending.values())
    cache = cache and reads > study.plan.data.train_frames
    readers = {(c.trains, c.method.training_image, c.method.inference_image): c for c in pending.values()}
    for config in readers.values():
        study.data.validation(config, build_cache=cache, progress=PROGRESS)
        if config.trains:
            study.data.training(config, build_cache=cache, progress=PROGRESS)

    manifest = study.out / "manifests" / f"{study.plan.data.digest}.parquet"
    study.data.manifest.write(manifest)
    for trial_id in pending:
        folders[trial_id].reopen()
    return [
        Job(config, folders[trial_id], manifest, study.data.split, identity.code_digest(), cache)
        for trial_id, config in pending.items()
    ]


def _launch(study: Prepared, jobs: list[Job], monitor: Monitor, on_train: bool) -> None:
    from dcae_platform.engines.cluster import connected
    from dcae_platform.engines.tune import run_on_tune

    with connected() as cluster:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's own handler prints a crash dump.
        # Sized for the whole study, so that a resumed trial has the threads, and the rounding, that it had.
        placement = place(study.request, cluster.nodes, len(study.plan.trials))
        say(f"Running on {'an embedded Ray' if cluster.embedded else 'the Ray cluster'}: {placement}.")
        with monitor.watching():
            if placement.workers == 1 and not on_train:
                run_on_tune(jobs, placement, cluster, study.out)
            else:
                references = [job for job in jobs if not job.config.trains]
                lone = place(Request(1, placement.cpus, placement.gpus), cluster.nodes, len(references))
                run_on_tune(references, lone, cluster, study.out)
                trials = [job for job in jobs if job.config.trains]
                if on_train:
                    from dcae_platform.engines.train import run_on_train

                    for job in trials:
                        run_on_train(job, placement, cluster)
                else:
                    run_on_tune(trials, placement, cluster, study.out)
    for job in jobs:
        if job.folder.result() is None:
            record_failure(job, RuntimeError(f"No result arrived. Every node must see {study.out}."))
