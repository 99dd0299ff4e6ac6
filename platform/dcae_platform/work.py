"""Carrying out one job, on whichever process an engine has put it."""

import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from dcae_core import hardware
from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError
from dcae_core.evaluator import Diverged, evaluate, timed_prediction
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform import identity
from dcae_platform.job import Job
from dcae_platform.placement import Placement
from dcae_platform.report.pictures import write_pictures
from dcae_platform.trial import Outcome, TrialProgress, read_checkpoint
from dcae_storage import atomic
from dcae_storage.bucket import local_copy

_PROGRESS_INTERVAL_S = 0.5


def run_alone(job: Job, placement: Placement) -> Outcome:
    return run_trial(job, Workers(hardware.device(gpu=placement.gpus > 0)), placement.cpus)


def run_trial(job: Job, workers: Workers, cpus: int) -> Outcome:
    """Train, score and store. Every worker of the trial calls this; the first one writes."""
    identity.require_code(job.config(), job.provenance.code)
    if job.model:
        if not (training := job.model.wait_for_files()):
            raise UsageError(f"The model to score is not there. Every node must see {job.model.path}.")
        if training.error:  # A trial shares the fate of the training that it waited for.
            return job.folder.finish(job.result(state=training.state, error=training.error))
    with local_copy(job.pretrained) if job.pretrained else nullcontext() as pretrained:
        return _run(job, workers, cpus, pretrained)


def _run(job: Job, workers: Workers, cpus: int, pretrained: Path | None) -> Outcome:
    started, config, device = time.monotonic(), job.config(), workers.device
    on_gpu = device.type == "cuda"
    hardware.tune_process(1 if on_gpu else cpus)
    data = job.data.open()
    validation = data.validation(config, build_cache=job.build_cache)
    trainer, scores, error = None, [], None
    try:
        if job.model:
            method = hardware.placed(read_checkpoint(job.model.model).method(config.scored_method), device)
        elif config.trains:
            train = data.training(config, build_cache=job.build_cache)
            trainer = Trainer(config, train, validation, workers, cpus - 1 if on_gpu else 0, pretrained)
            method = trainer.method
            if checkpoint := _to_resume(job):
                trainer.resume(checkpoint)
                started -= checkpoint.notes["seconds"]
            progress = _train(trainer, job, started)
            if job.until:
                return progress
        else:
            method = initial_method(config.changed({"method": config.scored_method}), device, pretrained)
        scores = evaluate(method, validation, workers)
    except Diverged as divergence:
        error = str(divergence)
    result = job.result(
        state="diverged" if error else "complete",
        error=error,
        curve=trainer.curve if trainer else [],
        frame_scores=scores,
        parameters=method.parameter_count(),
        device=hardware.describe(device),
        precision="bf16" if trainer and trainer.bf16 else "fp32",
        workers=workers.count,
    )
    if workers.rank != 0:
        return result
    job.lease.check()
    facts: dict[str, object] = {}
    if error is None:
        prediction, facts["latency_ms"] = timed_prediction(method, validation, device)
        write_pictures(job.folder.pictures, validation, 0, prediction, indoor=job.provenance.data.indoor)
        if trainer:
            content = Checkpoint(config, method.state_dict(), data.notes(config), {}).to_bytes()
            facts |= job.store_model(content)
    return job.folder.finish(result.model_copy(update=facts | {"seconds": time.monotonic() - started}))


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
    except (FileNotFoundError, UsageError):
        return None
