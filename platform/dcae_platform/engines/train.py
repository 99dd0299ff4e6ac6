"""One trial on Ray Train, with DDP where it has several workers."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast
from unittest import mock

import ray
from ray import train
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from torch import distributed

from dcae_core import hardware
from dcae_core.workers import Workers
from dcae_platform.engines import embedded
from dcae_platform.engines.cluster import Cluster
from dcae_platform.placement import Placement
from dcae_platform.records.trial import Outcome
from dcae_platform.worker.job import Job, RetryPolicy, attempt, record_failure, stop_if_disk_full
from dcae_platform.worker.work import run_alone, run_trial
from dcae_storage import locks


def run_on_train(job: Job, placement: Placement, cluster: Cluster) -> Outcome:
    return attempt(job, lambda held: _train(held, placement, cluster))


@contextmanager
def meanwhile(jobs: Sequence[Job]) -> Iterator[None]:
    """A plain task does these on one core while the block runs. What it fails to finish stays undone.

    Ray Train takes seconds to start, in which a core is idle, and Tune would take as long again.
    """
    task: Any = ray.remote(num_cpus=0, max_retries=0)(_run_each)
    running = [task.remote(jobs)] if jobs else []
    yield
    ray.wait(running, num_returns=len(running))


def _run_each(jobs: Sequence[Job]) -> None:
    for job in jobs:
        attempt(job, partial(run_alone, placement=Placement(workers=1, cpus=1, gpus=0)))


def _train(job: Job, placement: Placement, cluster: Cluster) -> Outcome:
    def work() -> Outcome:
        context = train.get_context()
        try:
            device = hardware.device(gpu=placement.gpus > 0)
            workers = Workers(
                get_device() if placement.gpus else device, context.get_world_rank(), context.get_world_size()
            )
            workers.connect()
            return run_trial(job, workers, placement.cpus)
        except Exception as error:
            # Losing a peer or the lock is no fault of the trial. Gloo's errors have no class of their own.
            if not isinstance(error, distributed.DistError | locks.Lost) and "gloo" not in str(error).lower():
                record_failure(job, error)
            raise

    def fit() -> Outcome:
        # Left to itself, Ray would take NCCL wherever PyTorch has it, also for workers without a GPU.
        backend = "nccl" if placement.gpus else "gloo"
        with (
            tempfile.TemporaryDirectory(prefix="dcae-train-") as scratch,
            embedded.training(backend, scratch)
            if cluster.embedded
            else nullcontext(TorchConfig(backend)) as meeting,
            mock.patch.dict(os.environ, RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5"),  # How soon it sees the end
        ):
            ended: Any = TorchTrainer(
                cast(Any, work),  # Ray's annotations are those of Train V1.
                torch_config=meeting,
                scaling_config=train.ScalingConfig(
                    num_workers=placement.workers,
                    use_gpu=placement.gpus > 0,
                    resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
                ),
                run_config=train.RunConfig(name=Path(scratch).name, storage_path=scratch),
            ).fit()
        return cast(Outcome, ended.return_value)  # The first worker's

    retries = RetryPolicy()
    while True:
        try:
            return fit()
        except (train.TrainingFailedError, ray.exceptions.RayActorError) as error:
            for cause in getattr(error, "worker_failures", {}).values():
                stop_if_disk_full(cause)
            job.lease.check()
            if result := retries.final_result(job, error):
                return result
