"""Many jobs on Ray Tune.

Tune places them, replaces dead actors, and brings back each outcome, which shared storage may show only
later. Where to resume is read from the trials' own folders: after a killed driver, Tune's own restore would
start them again from the first step.
"""

import io
import logging
import os
import pickle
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

from dcae_platform.engines import embedded
from dcae_platform.engines.cluster import Cluster, NodeWaiter, unwrapped
from dcae_platform.placement import Placement
from dcae_platform.records.trial import Outcome, TrialResult
from dcae_platform.worker.job import Job, JobSource, RetryPolicy, attempt
from dcae_platform.worker.work import run_alone

Work = Callable[[Job, Placement], Outcome]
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
        embedded.withholding_keys(),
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
        self._again, self._retries, self._waiter = deque[Job](), RetryPolicy(), NodeWaiter(placement)
        self._slots, self._recount_at = 0, 0.0

    def suggest(self, trial_id: str) -> Any:
        if time.monotonic() >= self._recount_at:
            self._waiter.is_over(nodes := self._cluster.nodes())
            self._slots, self._recount_at = self._placement.at_once(nodes), time.monotonic() + _RECOUNT_S
        if len(self._running) >= self._slots:
            return None
        if job := self._again.popleft() if self._again else self._source.take():
            self._running[trial_id] = job
            return {"job": job}
        return None if self._running else Searcher.FINISHED

    def end(self, trial_id: str, ending: Outcome | BaseException) -> None:
        job = self._running.pop(trial_id)
        outcome = self._retries.final_result(job, ending) if isinstance(ending, BaseException) else ending
        if outcome is None:
            self._again.append(job)
        else:
            self._source.ended(job, outcome)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """Tune tells a searcher that a trial failed, but only a callback why. So `_Ends` does the telling."""

    def save(self, checkpoint_path: str) -> None:
        """Tune's snapshots are never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher too, and a source may hold a database.


class _Ends(tune.Callback):
    """Notes how trials end, and tells the feeder between Tune's steps, where an error ends the run as is."""

    def __init__(self, feeder: _Feeder) -> None:
        self._feeder, self._ended = feeder, dict[str, Outcome | BaseException]()
        self._outcomes: dict[str, Outcome] = {}

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **_: Any
    ) -> None:
        if "outcome" in result:  # Taken out, or Tune would keep it to the study's end.
            self._outcomes[trial.trial_id] = pickle.loads(result.pop("outcome"))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._ended[trial.trial_id] = self._outcomes.pop(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        error = unwrapped(trial.get_pickled_error() or RuntimeError("The worker died."))
        self._ended[trial.trial_id] = self._outcomes.pop(trial.trial_id, error)

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        while self._ended:
            self._feeder.end(*self._ended.popitem())


def _trial(config: dict[str, Job], placement: Placement, cluster: Cluster, work: Work) -> None:
    job = config["job"]
    if placement.workers > 1:
        from dcae_platform.engines.train import run_on_train

        outcome = run_on_train(job, placement, cluster)
    else:
        outcome = attempt(job, lambda held: work(held, placement))
    tune.report({"outcome": pickle.dumps(outcome)})  # As bytes, which Tune's copies of a result share
    if (
        placement.gpus
        and placement.workers == 1
        and isinstance(outcome, TrialResult)
        and outcome.state == "failed"
    ):
        raise RuntimeError("A CUDA error spoils its process, so Tune must not use this actor again.")
