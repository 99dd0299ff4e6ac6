"""Carrying out one job, on whichever process an engine has put it."""

import time
from contextlib import nullcontext
from dataclasses import replace

import torch

from dcae_core import hardware
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.evaluator import Diverged, Seen, evaluate
from dcae_core.methods.base import Method
from dcae_core.trainer import Start, Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.placement import Placement
from dcae_platform.records.trial import Outcome, TrialFolder, TrialProgress, TrialResult, read_checkpoint
from dcae_platform.report.pictures import Painter
from dcae_platform.worker.job import Job
from dcae_storage import atomic
from dcae_storage.bucket import local_copy

_PROGRESS_INTERVAL_S = 0.5


def run_alone(job: Job, placement: Placement) -> Outcome:
    device = hardware.device(gpu=placement.gpus > 0)
    if placement.gpus:  # Trials that share a card must each plan for their own part of it.
        torch.cuda.set_per_process_memory_fraction(float(placement.gpus))
    return run_trial(job, Workers(device), placement.cpus)


def run_trial(job: Job, workers: Workers, cpus: int) -> Outcome:
    """Train, score and store. Every worker of the trial calls this; the first one writes."""
    job.require_code()  # Which also installs the files of the user's method and layout
    if source := job.model or job.stage:
        if not (training := source.wait_for_files()):
            raise UsageError(f"The model that it needs is not there. Every node must see {source.path}.")
        if training.error:  # A trial shares the fate of the training that it waited for.
            return job.folder.finish(job.result(state=training.state, error=training.error))
    hardware.tune_process(1 if workers.device.type == "cuda" else cpus)
    with local_copy(job.pretrained) if job.pretrained else nullcontext() as pretrained:
        start = Start(pretrained, read_checkpoint(job.init) if job.init else None)
        return (
            _score_again(job, job.finished, workers, start)
            if job.finished
            else _run(job, workers, cpus, start)
        )


def _run(job: Job, workers: Workers, cpus: int, start: Start) -> Outcome:
    started, metrics, device = time.monotonic(), job.load_metrics(), workers.device
    config, data = job.config(), job.data.open()
    validation = data.validation(config, build_cache=job.build_cache)
    trainer, scores, error, seen = None, [], None, Seen()
    try:
        if config.trains_here:
            train, loaders = (
                data.training(config, build_cache=job.build_cache),
                cpus - 1 if device.type == "cuda" else 0,
            )
            trainer = Trainer(
                config, train, validation, workers, loaders, start, metrics if job.watched else ()
            )
            method = trainer.method
            if checkpoint := _to_resume(job):
                trainer.resume(checkpoint)
                started -= checkpoint.notes["seconds"]
            progress = _train(trainer, job, started)
            if job.until:
                return progress
        else:
            method = stored_method(config, job.model or job.folder, device, start)
        scores = evaluate(method, validation, workers, metrics=metrics, seen=seen)
    except Diverged as divergence:
        error = str(divergence)
    curve = trainer.curve if trainer else []
    result = job.result(
        state="diverged" if error else "complete",
        error=error,
        curve=curve,
        frame_scores=scores,
        faults=method.flags({point.name: point.value for point in curve}),
        metrics=job.metric_digests,
        parameters=method.parameter_count(),
        device=hardware.describe(device),
        precision="bf16" if trainer and trainer.bf16 else "fp32",
        workers=workers.count,
    )
    if workers.rank != 0:
        return result
    job.lease.check()
    facts: dict[str, object] = {}
    if error is None and seen.first:
        facts["latency_ms"] = seen.latency_ms
        Painter(data, config).draw(job.folder, 0, seen.first, indoor=job.provenance.data.indoor)
        if trainer:
            notes = data.notes(config) | ({"init": start.init.notes} if start.init else {})
            facts |= job.store_model(Checkpoint(config, method.state_dict(), notes, {}).to_bytes())
    return job.folder.finish(result.model_copy(update=facts | {"seconds": time.monotonic() - started}))


def stored_method(config: RunConfig, trained: TrialFolder, device: torch.device, start: Start) -> Method:
    """The model of a finished training, or for a config that does not train the method as it starts."""
    if config.trains:
        return hardware.to_device(read_checkpoint(trained.model).method(config.scored_method), device)
    return initial_method(config.changed({"method": config.scored_method}), device, start)


def _score_again(job: Job, result: TrialResult, workers: Workers, start: Start) -> TrialResult:
    """Add the job's metrics to a finished result, and leave its other scores as they are."""
    metrics, frames = (
        job.load_metrics(),
        job.data.open().validation(job.config(), build_cache=job.build_cache),
    )
    method = stored_method(job.config(), job.model or job.folder, workers.device, start)
    again = evaluate(method, frames, workers, metrics=metrics)
    changed = {name for name, digest in job.metric_digests.items() if result.metrics.get(name) != digest}
    merged = []
    for old, new in zip(result.frame_scores, again, strict=True):
        kept = {name: value for name, value in old.scores.further.items() if name not in changed}
        merged.append(replace(old, scores=replace(old.scores, further=new.scores.further | kept)))
    curve = [point for point in result.curve if point.name.removeprefix("curve/") not in changed]
    update = {"frame_scores": merged, "curve": curve, "metrics": result.metrics | job.metric_digests}
    result = TrialResult.model_validate(result.model_dump() | update)
    if workers.rank == 0:
        job.lease.check()
        job.folder.finish(result)
    return result


def _train(trainer: Trainer, job: Job, started: float) -> TrialProgress:
    def progress() -> TrialProgress:
        return TrialProgress(step=trainer.step, curve=trainer.curve, seconds=time.monotonic() - started)

    def save() -> None:
        job.lease.check()
        checkpoint = trainer.checkpoint()
        notes = checkpoint.notes | {"seconds": time.monotonic() - started}
        atomic.write(job.folder.resume, replace(checkpoint, notes=notes).to_bytes())

    writes = trainer.workers.rank == 0
    saved_at, reported_at = time.monotonic(), 0.0
    for _ in trainer.run(job.until):
        if writes and time.monotonic() - saved_at >= job.checkpoint_s:
            save()
            saved_at = time.monotonic()
        if writes and time.monotonic() - reported_at >= _PROGRESS_INTERVAL_S:
            job.folder.report(progress())
            reported_at = time.monotonic()
    if writes and job.until:
        save()
        job.folder.report(progress())
    return progress()


def _to_resume(job: Job) -> Checkpoint | None:
    """Without a whole checkpoint the trial starts over, which gives the same result."""
    try:
        return read_checkpoint(job.folder.resume)
    except FileNotFoundError, UsageError:
        return None
