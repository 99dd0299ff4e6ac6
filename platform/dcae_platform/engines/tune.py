"""Many jobs on Ray Tune.

Tune places them and restarts dead actors. What is done, and where to resume, is read from the trials' own
folders: after a killed driver, Tune's own restore would start them again from the first step.
"""

import io
import os
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from dcae_core import hardware
from dcae_core.workers import Workers
from dcae_platform.engines.cluster import Cluster
from dcae_platform.job import Job, JobSource, attempt, record_failure, require_trace
from dcae_platform.placement import Placement
from dcae_platform.work import run_trial


def run_on_tune(source: JobSource, placement: Placement, cluster: Cluster, out: Path) -> None:
    # A trial that hands its work to Ray Train must hold no core, or the two wait for each other.
    alone = placement.workers == 1
    bundles = [{"CPU": placement.cpus, "GPU": placement.gpus}] if alone else [{"memory": 1.0}]
    trainable = tune.with_parameters(_trial, placement=placement, cluster=cluster)
    feeder = _Feeder(source, placement.at_once)
    environment = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(placement.at_once),  # Or actors would start one after another.
    }
    with (
        tempfile.TemporaryDirectory(prefix=".tune-", dir=out, ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, environment),
        redirect_stdout(io.StringIO()),  # Tune's banner, which it prints at any verbosity
    ):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(bundles)),
            tune_config=tune.TuneConfig(
                search_alg=feeder,
                num_samples=-1,
                reuse_actors=True,  # A reused actor has PyTorch loaded, which saves seconds on every job.
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Ends(feeder)],
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        ).fit()


class _Feeder(Searcher):
    """Gives Tune the source's next job whenever a slot is free."""

    def __init__(self, source: JobSource, slots: int) -> None:
        super().__init__()
        self._source, self._slots = source, slots
        self._running: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> Any:
        if len(self._running) == self._slots:
            return None
        if job := self._source.take():
            self._running[trial_id] = job
            return {"job": job}
        return None if self._running else Searcher.FINISHED

    def end(self, trial_id: str, error: BaseException | None) -> None:
        job = self._running.pop(trial_id)
        if error and not job.folder.is_done():
            record_failure(job, error)
        require_trace(job)
        self._source.ended(job)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """Tune tells a searcher that a trial failed, but only a callback why. So `_Ends` does the telling."""

    def save(self, checkpoint_path: str) -> None:
        """Tune's snapshots are never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher too, and a source may hold a database.


class _Ends(tune.Callback):
    def __init__(self, feeder: _Feeder) -> None:
        self._feeder = feeder

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._feeder.end(trial.trial_id, None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._feeder.end(trial.trial_id, trial.get_pickled_error() or RuntimeError("The worker died."))


def _trial(config: dict[str, Job], placement: Placement, cluster: Cluster) -> None:
    job = config["job"]
    if placement.workers == 1:
        attempt(job, lambda: run_trial(job, Workers(hardware.device(gpu=placement.gpus > 0)), placement.cpus))
    else:
        from dcae_platform.engines.train import run_on_train  # Seconds of imports that other trials skip.

        run_on_train(job, placement, cluster)
