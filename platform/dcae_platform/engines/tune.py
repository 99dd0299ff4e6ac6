"""Many jobs on Ray Tune.

Tune places them and replaces dead actors. What is done, and where to resume, is read from the trials' own
folders: after a killed driver, Tune's own restore would start them again from the first step.
"""

import io
import logging
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from dcae_platform.engines.cluster import Cluster, Vigil, unwrapped
from dcae_platform.job import Deaths, Job, JobSource, attempt, require_trace
from dcae_platform.placement import Placement
from dcae_platform.work import run_alone

Work = Callable[[Job, Placement], None]
_RECOUNT_S = 2.0


def run_on_tune(source: JobSource, placement: Placement, cluster: Cluster, work: Work = run_alone) -> None:
    """`work` is what a trial with one worker does."""
    # A trial that hands its work to Ray Train must hold no core, or the two wait for each other.
    alone = placement.workers == 1
    bundles = [{"CPU": placement.cpus, "GPU": placement.gpus}] if alone else [{"memory": 1.0}]
    trainable = tune.with_parameters(_trial, placement=placement, cluster=cluster, work=work)
    feeder = _Feeder(source, placement, cluster)
    environment = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # Or actors would start one after another.
        "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # Its snapshots grow with the study, and are never read.
    }
    with (
        tempfile.TemporaryDirectory(prefix="dcae-tune-", ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, environment),
        redirect_stdout(io.StringIO()),  # Tune's banner, which it prints at any verbosity
    ):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # A trial's error is told once, by us.
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory(bundles)),
            tune_config=tune.TuneConfig(
                search_alg=feeder,
                num_samples=-1,
                reuse_actors=True,  # A reused actor has PyTorch loaded, which saves seconds on every job.
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials", storage_path=scratch, verbose=0, callbacks=[_Ends(feeder)]
            ),
        ).fit()


class _Feeder(Searcher):
    """Gives Tune the source's next job whenever a slot is free, on the nodes that there are now."""

    def __init__(self, source: JobSource, placement: Placement, cluster: Cluster) -> None:
        super().__init__()
        self._source, self._placement, self._cluster = source, placement, cluster
        self._running: dict[str, Job] = {}
        self._again, self._deaths, self._vigil = deque[Job](), Deaths(), Vigil(placement)
        self._slots, self._recount_at = 0, 0.0

    def suggest(self, trial_id: str) -> Any:
        if time.monotonic() >= self._recount_at:
            self._vigil.is_over(nodes := self._cluster.nodes())
            self._slots, self._recount_at = self._placement.at_once(nodes), time.monotonic() + _RECOUNT_S
        if len(self._running) >= self._slots:
            return None
        if job := self._again.popleft() if self._again else self._source.take():
            self._running[trial_id] = job
            return {"job": job}
        return None if self._running else Searcher.FINISHED

    def end(self, trial_id: str, error: BaseException | None) -> None:
        job = self._running.pop(trial_id)
        if error and self._deaths.survives(job, error):
            self._again.append(job)
        else:
            require_trace(job)
            self._source.ended(job)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """Tune tells a searcher that a trial failed, but only a callback why. So `_Ends` does the telling."""

    def save(self, checkpoint_path: str) -> None:
        """Tune's snapshots are never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher too, and a source may hold a database.


class _Ends(tune.Callback):
    """Notes how trials end, and tells the feeder between Tune's steps, where an error ends the run as is."""

    def __init__(self, feeder: _Feeder) -> None:
        self._feeder, self._ended = feeder, dict[str, BaseException | None]()

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._ended[trial.trial_id] = None

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._ended[trial.trial_id] = unwrapped(trial.get_pickled_error() or RuntimeError("The worker died."))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        while self._ended:
            self._feeder.end(*self._ended.popitem())


def _trial(config: dict[str, Job], placement: Placement, cluster: Cluster, work: Work) -> None:
    job = config["job"]
    if placement.workers > 1:
        from dcae_platform.engines.train import run_on_train  # Seconds of imports that other trials skip.

        run_on_train(job, placement, cluster)
        return
    attempt(job, lambda: work(job, placement))
    if placement.gpus and (result := job.folder.result()) and result.state == "failed":
        raise RuntimeError("A CUDA error spoils its process, so Tune must not use this actor again.")
