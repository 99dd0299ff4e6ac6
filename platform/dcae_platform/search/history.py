"""A search's memory: its Optuna study, in a SQLite file that optuna-dashboard opens."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy.exc import DatabaseError

from dcae_core.errors import UsageError
from dcae_platform.plan import Plan
from dcae_platform.records.trial import TrialResult
from dcae_platform.search.space import Search
from dcae_storage import atomic
from dcae_storage.bucket import Location, local_copy

FILE_NAME = "optuna.db"
_RANDOM_TRIALS = 8

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


def storage_url(folder: Path) -> str:
    return _url(folder / FILE_NAME)


def _url(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


@contextmanager
def opened(search: Search, plan: Plan, out: Location) -> Iterator[History]:
    """Of a file in a bucket, it works on a copy, which `History.save` sends back."""
    kept = out / plan.name / FILE_NAME
    try:
        if not kept.exists():
            with atomic.atomic_path(kept) as scratch:  # Optuna refuses a file whose creation was cut short.
                optuna.storages.RDBStorage(_url(scratch)).engine.dispose()
        with local_copy(kept) as file:
            yield History(search, plan, file, kept)
    except (optuna.exceptions.StorageInternalError, DatabaseError) as error:
        raise UsageError(f"Cannot use {kept}. Check its disk, and run the same command again.") from error


class History:
    """Each space, base, budget and data set has a study of its own in the file."""

    def __init__(self, search: Search, plan: Plan, file: Path, kept: Location) -> None:
        self._file, self._kept = file, kept
        self._search, self._latency = search, bool(plan.search and plan.search.latency)
        self._objective = plan.objective
        # Optuna cannot prune on two objectives, and pruning on error alone would cut off the quick models.
        self.rungs = [] if self._latency else search.rungs
        better = StudyDirection.MAXIMIZE if plan.objective.maximise else StudyDirection.MINIMIZE
        self._storage = optuna.storages.RDBStorage(_url(file))
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=f"{plan.name} ({plan.data.name}, {plan.budget.partition(':')[0]}) {plan.key}",
            directions=[better, *[StudyDirection.MINIMIZE] * self._latency],
            pruner=optuna.pruners.SuccessiveHalvingPruner((self.rungs or [1])[0], reduction_factor=2),
            load_if_exists=True,
        )
        self._study.set_metric_names([f"held-out {plan.objective.name}", *["latency ms"] * self._latency])
        if not self.trials() and (default := search.default_parameters()):
            self._study.enqueue_trial(default)

    def save(self) -> None:
        if self._file != self._kept:
            atomic.copy(self._file, self._kept)

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    def enqueue(self, trials: Iterable[dict[str, Any]]) -> None:
        for parameters in trials:
            self._study.enqueue_trial(parameters, skip_if_exists=True)

    def ask(self) -> Trial:
        # Seeded by its place, or a resumed search would draw its first trials over again.
        seed = hash((self._search.base.seed, len(self.trials()))) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, group=True
        )
        return self._study.ask()

    def unfinished(self) -> Iterator[Trial]:
        """The trials that a stopped command left running, and a new try for each that failed."""
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        for trial in self.trials(TrialState.RUNNING):
            yield Trial(
                self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
            )
        retried = {trial.user_attrs.get("retries") for trial in self.trials()}
        for trial in self.trials(TrialState.FAIL):
            if trial.user_attrs.get("state") == "failed" and trial.number not in retried:
                self._study.enqueue_trial(trial.params, {"retries": trial.number})
        for trial in self.trials(TrialState.WAITING):
            if "retries" in trial.user_attrs:
                yield self.ask()

    def report(self, trial: Trial, curve: Mapping[int, float], rung: int) -> bool:
        """Record the curve up to a rung, and say whether ASHA would stop the trial there."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The reported value is ignored")  # After a resume
            for step, value in curve.items():
                if step <= rung:
                    trial.report(value, step)
        return trial.should_prune()

    def tell(self, trial: Trial, result: TrialResult) -> None:
        trial.set_user_attr("state", result.state)
        if result.scores and (value := result.scores.get(self._objective.name)) is not None:
            self._study.tell(trial, [value, *[result.latency_ms or 0] * self._latency])
        else:
            self._study.tell(trial, state=TrialState.PRUNED if result.state == "pruned" else TrialState.FAIL)

    def front(self) -> list[FrozenTrial]:
        """The complete trials that no other beats on every objective, the best score first."""
        return sorted(
            self._study.best_trials, key=lambda trial: trial.values, reverse=self._objective.maximise
        )
