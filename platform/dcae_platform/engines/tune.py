"""Many trials on Ray Tune.

Tune places trials and restarts dead actors. What is done, and where to resume, is read from the trials'
own folders: after a killed driver, Tune's own restore would start them again from the first step.
"""

import io
import os
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

from ray import tune

from dcae_core import hardware
from dcae_core.workers import Workers
from dcae_platform.engines.cluster import Cluster
from dcae_platform.job import Job, attempt, record_failure, run_trial
from dcae_platform.placement import Placement

_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def run_on_tune(jobs: Sequence[Job], placement: Placement, cluster: Cluster, out: Path) -> None:
    if not jobs:
        return
    # A trial that hands its work to Ray Train must hold no core, or the two wait for each other.
    alone = placement.workers == 1
    bundles = [{"CPU": placement.cpus, "GPU": placement.gpus}] if alone else [{"memory": 1.0}]
    trainable = tune.with_parameters(_trial, jobs=jobs, placement=placement, cluster=cluster)
    with (
        tempfile.TemporaryDirectory(prefix=".tune-", dir=out, ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, _QUIET),
        redirect_stdout(io.StringIO()),  # Tune's banner, which it prints at any verbosity
    ):
        results = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(bundles)),
            param_space={"job": tune.grid_search(range(len(jobs)))},
            # A reused actor has PyTorch loaded, which saves seconds on every trial.
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=placement.at_once),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        ).fit()
        for result in (results[index] for index in range(len(results))):
            if result.error and result.config and not (job := jobs[result.config["job"]]).folder.is_done():
                record_failure(job, result.error)


def _trial(config: dict[str, int], jobs: Sequence[Job], placement: Placement, cluster: Cluster) -> None:
    job = jobs[config["job"]]
    if placement.workers == 1:
        attempt(job, lambda: run_trial(job, Workers(hardware.device(gpu=placement.gpus > 0)), placement.cpus))
    else:
        from dcae_platform.engines.train import run_on_train  # Seconds of imports that other trials skip.

        run_on_train(job, placement, cluster)
