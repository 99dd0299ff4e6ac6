"""Turning a search's trials into jobs, rung by rung.

A job trains to the next rung and ends with a checkpoint. So no worker is ever interrupted, pruning works
alike under Tune and Train, and a stopped search goes on from the files.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from optuna.trial import FixedTrial, FrozenTrial, Trial, TrialState

from dcae_platform import plan
from dcae_platform.plan import Cell, SearchOutcome
from dcae_platform.records.trial import Outcome
from dcae_platform.run import trial_store
from dcae_platform.run.monitor import Monitor
from dcae_platform.run.preparation import Prepared
from dcae_platform.search.history import History
from dcae_platform.search.space import Search
from dcae_platform.worker.job import Job

MakeJob = Callable[[trial_store.Trial, int | None], Job]


class Driver:
    """A source of jobs. Trials that draw the same config share one cell, one training and one outcome."""

    def __init__(
        self,
        search: Search,
        study: Prepared,
        trials: int,
        monitor: Monitor,
        history: History,
        accepted: Sequence[dict[str, Any]] = (),
    ) -> None:
        """`accepted` has the parameters of an earlier search's trials, which this one is to take over."""
        self._search, self._study, self._monitor = search, study, monitor
        self._history, self._curve = history, f"curve/{study.plan.objective.name}"
        self._cells: list[Cell] = []
        self._open: dict[str, list[Trial]] = {}
        self._ready = deque[tuple[str, int | None]]()  # Trial ids, and the rung to train each to
        self._make_job: MakeJob | None = None

        # Only what failed under an earlier command is tried again, so a failure cannot loop.
        unfinished = list(self._history.unfinished())
        for trial in unfinished:
            search.draw(trial)  # A new try has its parameters only once they are drawn.
        for past in self._history.trials(
            TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL, TrialState.RUNNING
        ):
            self._enrol(past)
        for trial in unfinished:
            self._start(trial)
        for cell in self._cells:
            if cell.trial_id not in self._open and not study.result(cell.trial_id):  # Its files are gone.
                self._open[cell.trial_id] = []
                self._ready.append((cell.trial_id, None))
        history.enqueue(accepted)
        drawn = [
            t
            for t in self._history.trials()
            if t.state != TrialState.WAITING and "retries" not in t.user_attrs
        ]
        waiting = len(history.trials(TrialState.WAITING))
        self.total = max(trials, len(drawn) + waiting)
        self._to_draw = self.total - len(drawn)
        for _ in range(waiting if accepted else 0):
            self._draw()
        self._publish()

    @property
    def left(self) -> int:
        return self._to_draw + len(self._ready)

    def using(self, make_job: MakeJob) -> Driver:
        self._make_job = make_job
        return self

    def take(self) -> Job | None:
        while not self._ready and self._to_draw:
            self._draw()
            self._publish()
        if not self._ready or not self._make_job:
            return None
        trial_id, until = self._ready.popleft()
        return self._make_job(self._study.trials[trial_id], until)

    def ended(self, job: Job, outcome: Outcome) -> None:
        self._study.store.record(job.folder.path.name, outcome)
        if not self._conclude(job.folder.path.name) and job.until:
            self._judge(job, job.until, outcome)
        self._history.save()

    def _draw(self) -> None:
        self._to_draw -= 1
        self._start(self._history.ask())

    def _judge(self, job: Job, rung: int, progress: Outcome) -> None:
        trial_id, curve = job.folder.path.name, [point for point in progress.curve if point.step <= rung]
        so_far = job.result(state="pruned", curve=curve, seconds=progress.seconds)
        if self._history.report(self._open[trial_id][0], so_far.curve_of(self._curve), rung):
            so_far.write(self._study.plan.pruning_record(self._study.out, trial_id))
            job.folder.abandon()
            self._conclude(trial_id)
        else:
            self._ready.appendleft((trial_id, next((r for r in self._history.rungs if r > rung), None)))

    def finish(self) -> dict[str, dict[str, Any]]:
        """Record the outcome in the plan. Returns the changes of the best trials by id, the winner first."""
        best = {self._identify(changes).id: changes for changes in map(self._changes, self._history.front())}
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

    def _identify(self, changes: dict[str, Any]) -> trial_store.Trial:
        return self._study.store.identify(self._search.trial_config(changes))

    def _enrol(self, drawn: Trial | FrozenTrial) -> str:
        trial = self._identify(self._changes(drawn))
        if trial.id not in self._study.trials:
            if not self._study.result(trial.id):
                self._study.folder(trial.id).reopen()  # It may have failed under another command.
            self._study.trials[trial.id] = trial
            cell = Cell(
                trial_id=trial.id,
                variant=f"trial {drawn.number}",
                factors={},
                seed=trial.config.seed,
                steps=trial.config.budget.steps,
                reference=False,
                sampled=drawn.params,
                old_code=trial.old_code,
            )
            self._cells.append(cell)
        return trial.id

    def _start(self, trial: Trial) -> None:
        self._search.draw(trial)
        trial_id = self._enrol(trial)
        trial.set_user_attr("trial_id", trial_id)
        self._open.setdefault(trial_id, []).append(trial)
        if len(self._open[trial_id]) == 1 and not self._conclude(trial_id):
            self._ready.append((trial_id, next(iter(self._history.rungs), None)))

    def _conclude(self, trial_id: str) -> bool:
        """If the trial has a result, tell Optuna."""
        result = self._study.result(trial_id)
        if result is None:
            return False
        for trial in self._open.pop(trial_id):
            # A trial that another search trained has yet to take its place on the rungs.
            for rung in self._history.rungs if result.state in ("complete", "pruned") else []:
                self._history.report(trial, result.curve_of(self._curve), rung)
            self._history.tell(trial, result)
        return True

    def _publish(self, **changes: Any) -> None:
        self._history.save()
        self._monitor.plan = self._monitor.plan.model_copy(update={"cells": list(self._cells), **changes})
        self._monitor.plan.write(self._study.out / self._study.plan.name / plan.FILE_NAME)
