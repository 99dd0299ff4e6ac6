"""Turning a search's trials into jobs, rung by rung.

A job trains to the next rung and ends with a checkpoint. So no worker is ever interrupted, pruning works
alike under Tune and Train, and a stopped search goes on from the files.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from optuna.trial import FixedTrial, FrozenTrial, Trial, TrialState

from dcae_core.config import RunConfig
from dcae_platform import identity, plan
from dcae_platform.job import Job
from dcae_platform.monitor import Monitor
from dcae_platform.plan import Cell, SearchOutcome
from dcae_platform.preparation import Prepared
from dcae_platform.search.history import History
from dcae_platform.search.space import Search
from dcae_platform.trial import TrialResult


class Driver:
    """A source of jobs. Trials that draw the same config share one cell, one training and one outcome."""

    def __init__(
        self, search: Search, study: Prepared, trials: int, monitor: Monitor, history: History
    ) -> None:
        self._search, self._study, self._monitor = search, study, monitor
        self._history = history
        self._cells: list[Cell] = []
        self._open: dict[str, list[Trial]] = {}
        self._ready = deque[tuple[str, int | None]]()  # Trial ids, and the rung to train each to
        self._make_job: Callable[[RunConfig, int | None], Job] | None = None

        # Only what failed under an earlier command is tried again, so a failure cannot loop.
        unfinished = list(self._history.unfinished())
        for trial in unfinished:
            study.folder(self._identify(search.draw(trial))[0]).reopen()
        for past in self._history.trials(
            TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL, TrialState.RUNNING
        ):
            self._enrol(past)
        for trial in unfinished:
            self._start(trial)
        drawn = [
            t
            for t in self._history.trials()
            if t.state != TrialState.WAITING and "retries" not in t.user_attrs
        ]
        self.total = max(trials, len(drawn))
        self._to_draw = self.total - len(drawn)
        self._publish()

    @property
    def left(self) -> int:
        return self._to_draw + len(self._ready)

    def using(self, make_job: Callable[[RunConfig, int | None], Job]) -> "Driver":
        self._make_job = make_job
        return self

    def take(self) -> Job | None:
        while not self._ready and self._to_draw:
            self._to_draw -= 1
            self._start(self._history.ask())
            self._publish()
        if not self._ready or not self._make_job:
            return None
        trial_id, until = self._ready.popleft()
        return self._make_job(self._study.configs[trial_id], until)

    def ended(self, job: Job) -> None:
        self._judge(job)
        self._history.save()

    def _judge(self, job: Job) -> None:
        trial_id, progress = job.folder.path.name, job.folder.progress()
        if self._conclude(trial_id) or not (job.until and progress):
            return
        curve = [point for point in progress.curve if point.step <= job.until]
        so_far = TrialResult(state="pruned", config=job.config_json, curve=curve, seconds=progress.seconds)
        if self._history.report(self._open[trial_id][0], so_far.curve_of("curve/rmse_mm"), job.until):
            so_far.write(self._study.plan.pruning_record(self._study.out, trial_id))
            job.folder.abandon()
            self._conclude(trial_id)
        else:
            self._ready.appendleft((trial_id, next((r for r in self._history.rungs if r > job.until), None)))

    def finish(self) -> dict[str, dict[str, Any]]:
        """Record the outcome in the plan. Returns the changes of the best trials by id, the winner first."""
        best = {self._identify(changes)[0]: changes for changes in map(self._changes, self._history.front())}
        outcome = SearchOutcome(
            latency=bool(self._study.plan.search and self._study.plan.search.latency),
            winner=next(iter(best), None),
            front=list(best),
            rungs=self._history.rungs,
        )
        self._publish(search=outcome)
        return best

    def _changes(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        return self._search.draw(FixedTrial(trial.params))

    def _identify(self, changes: dict[str, Any]) -> tuple[str, RunConfig]:
        config = self._search.trial_config(changes)
        return identity.trial_id(config, self._study.plan.data), config

    def _enrol(self, trial: Trial | FrozenTrial) -> str:
        trial_id, config = self._identify(self._changes(trial))
        if trial_id not in self._study.configs:
            self._study.configs[trial_id] = config
            cell = Cell(
                trial_id=trial_id,
                variant=f"trial {trial.number}",
                factors={},
                seed=config.seed,
                steps=config.budget.steps,
                reference=False,
                sampled=trial.params,
            )
            self._cells.append(cell)
        return trial_id

    def _start(self, trial: Trial) -> None:
        trial_id, _ = self._identify(self._search.draw(trial))
        trial.set_user_attr("trial_id", trial_id)
        if trial_id not in self._study.configs:
            self._study.folder(trial_id).reopen()  # It may have failed in another search.
        self._enrol(trial)
        self._open.setdefault(trial_id, []).append(trial)
        if len(self._open[trial_id]) == 1 and not self._conclude(trial_id):
            self._ready.append((trial_id, next(iter(self._history.rungs), None)))

    def _conclude(self, trial_id: str) -> bool:
        """If the trial has a result, tell Optuna."""
        result = self._study.plan.result(self._study.out, trial_id)
        if result is None:
            return False
        for trial in self._open.pop(trial_id):
            # A trial that another search trained has yet to take its place on the rungs.
            for rung in self._history.rungs if result.state in ("complete", "pruned") else []:
                self._history.report(trial, result.curve_of("curve/rmse_mm"), rung)
            self._history.tell(trial, result)
        return True

    def _publish(self, **changes: Any) -> None:
        self._history.save()
        self._monitor.plan = self._monitor.plan.model_copy(update={"cells": list(self._cells), **changes})
        self._monitor.plan.write(self._study.out / self._study.plan.name / plan.FILE_NAME)
