"""Carrying out one trial, on whichever process an engine has put it."""

import os
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from dcae_core import hardware
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.evaluator import Diverged, evaluate, predict
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform import identity
from dcae_platform.data import Data
from dcae_platform.report.pictures import write_pictures
from dcae_platform.trial import TrialFolder, TrialProgress, TrialResult
from dcae_storage.atomic import atomic_path
from dcae_storage.manifest import Manifest

_PROGRESS_INTERVAL_S = 0.5


@dataclass(frozen=True)
class Job:
    config: RunConfig
    folder: TrialFolder
    manifest: Path
    split: str
    code_digest: str
    build_cache: bool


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
    job.folder.finish(TrialResult(state="failed", config=job.config.model_dump_json(), error=message))


def run_trial(job: Job, workers: Workers, cpus: int) -> None:
    """Train, score and store. Every worker of the trial calls this; the first one writes."""
    if identity.code_digest() != job.code_digest:
        raise UsageError(
            "This worker's dcae or PyTorch differs from the driver's. Install the same on every node."
        )
    started, config, device = time.monotonic(), job.config, workers.device
    on_gpu = device.type == "cuda"
    hardware.tune_process(1 if on_gpu else cpus)
    data = Data(Manifest.read(job.manifest), job.split)
    validation = data.validation(config, build_cache=job.build_cache)
    trainer, scores, error = None, [], None
    try:
        if config.trains:
            train = data.training(config, build_cache=job.build_cache)
            trainer = Trainer(config, train, validation, workers, loaders=cpus - 1 if on_gpu else 0)
            method = trainer.method
            _train(trainer, job.folder)
        else:
            method = initial_method(config, device)
        scores = evaluate(method, validation, workers)
    except Diverged as divergence:
        error = str(divergence)
    if workers.rank != 0:
        return
    if error is None:
        write_pictures(job.folder.pictures, validation, 0, predict(method, validation, 0, device))
        if config.trains:
            notes = {"data": data.label(config).model_dump(), "drives": data.drives("train")}
            _store(Checkpoint(config, method.state_dict(), notes, {}), job.folder.model)
    job.folder.finish(
        TrialResult(
            state="diverged" if error else "complete",
            config=config.model_dump_json(),
            error=error,
            curve=trainer.curve if trainer else [],
            frame_scores=scores,
            parameters=method.parameter_count(),
            seconds=time.monotonic() - started,
            device=hardware.describe(device),
            precision="bf16" if trainer and trainer.bf16 else "fp32",
            workers=workers.count,
        )
    )


def _train(trainer: Trainer, folder: TrialFolder) -> None:
    if folder.resume.exists():
        trainer.resume(Checkpoint.read(folder.resume))
    interval_s = float(os.environ.get("DCAE_CHECKPOINT_SECONDS", 30))
    saved_at, reported_at = time.monotonic(), 0.0
    for step in trainer.run():
        if trainer.workers.rank != 0:
            continue
        if time.monotonic() - saved_at >= interval_s:
            _store(trainer.checkpoint(), folder.resume)
            saved_at = time.monotonic()
        if time.monotonic() - reported_at >= _PROGRESS_INTERVAL_S:
            folder.report(TrialProgress(step=step, curve=trainer.curve))
            reported_at = time.monotonic()


def _store(checkpoint: Checkpoint, path: Path) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(checkpoint.to_bytes())
