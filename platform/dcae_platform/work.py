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
from dcae_platform.trial import TrialProgress, TrialResult
from dcae_storage import atomic
from dcae_storage.bucket import Location, local_copy

_PROGRESS_INTERVAL_S = 0.5


def run_alone(job: Job, placement: Placement) -> None:
    run_trial(job, Workers(hardware.device(gpu=placement.gpus > 0)), placement.cpus)


def run_trial(job: Job, workers: Workers, cpus: int) -> None:
    """Train, score and store. Every worker of the trial calls this; the first one writes."""
    if identity.code_digest() != job.code_digest:
        raise UsageError(
            "This worker's dcae or PyTorch differs from the driver's. Install the same on every node."
        )
    if job.model and not job.model.model.exists():
        job.folder.finish(_without_model(job, job.model.result()))
        return
    with local_copy(job.pretrained) if job.pretrained else nullcontext() as pretrained:
        _run(job, workers, cpus, pretrained)


def _run(job: Job, workers: Workers, cpus: int, pretrained: Path | None) -> None:
    started, config, device = time.monotonic(), job.config(), workers.device
    on_gpu = device.type == "cuda"
    hardware.tune_process(1 if on_gpu else cpus)
    data = job.data.open()
    validation, label = data.validation(config, build_cache=job.build_cache), data.label(config)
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
            _train(trainer, job, started)
            if job.until:
                return
        else:
            method = initial_method(config.changed({"method": config.scored_method}), device, pretrained)
        scores = evaluate(method, validation, workers)
    except Diverged as divergence:
        error = str(divergence)
    if workers.rank != 0:
        return
    latency_ms = None
    if error is None:
        prediction, latency_ms = timed_prediction(method, validation, device)
        write_pictures(job.folder.pictures, validation, 0, prediction, indoor=label.indoor)
        if trainer:
            notes = data.notes(config)
            atomic.write(job.folder.model, Checkpoint(config, method.state_dict(), notes, {}).to_bytes())
    job.folder.finish(
        TrialResult(
            state="diverged" if error else "complete",
            config=job.config_json,
            error=error,
            curve=trainer.curve if trainer else [],
            frame_scores=scores,
            parameters=method.parameter_count(),
            latency_ms=latency_ms,
            seconds=time.monotonic() - started,
            device=hardware.describe(device),
            precision="bf16" if trainer and trainer.bf16 else "fp32",
            workers=workers.count,
        )
    )


def _without_model(job: Job, training: TrialResult | None) -> TrialResult:
    """A trial shares the fate of the training that it waited for."""
    if training and training.error:
        return TrialResult(state=training.state, config=job.config_json, error=training.error)
    raise UsageError(f"The model to score is gone. To train it again, delete {job.model and job.model.path}")


def _train(trainer: Trainer, job: Job, started: float) -> None:
    def report() -> None:
        seconds = time.monotonic() - started
        job.folder.report(TrialProgress(step=trainer.step, curve=trainer.curve, seconds=seconds))

    def save() -> None:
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
            report()
            reported_at = time.monotonic()
    if writes and job.until:
        save()
        report()


def _to_resume(job: Job) -> Checkpoint | None:
    """Without a whole checkpoint the trial starts over, which gives the same result."""
    try:
        return read_checkpoint(job.folder.resume)
    except (FileNotFoundError, UsageError):
        return None


def read_checkpoint(path: Location) -> Checkpoint:
    with local_copy(path) as file:
        return Checkpoint.read(file)
