"""Watching a study's trial folders from the driver: progress for the user, and runs for MLflow.

Reading the folders, not Ray's reports, works alike under Tune and Train, and never holds up a worker.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from dcae_core.config import RunConfig
from dcae_platform.console import Bar, duration, say
from dcae_platform.plan import Cell, Plan
from dcae_platform.tracking import Tracker
from dcae_platform.trial import TrialFolder, TrialProgress, TrialResult

_POLL_INTERVAL_S = 0.5
_CURVE_INTERVAL_S = 10.0
_RETRY_INTERVAL_S = 30.0


class Monitor:
    def __init__(self, out: Path, plan: Plan, configs: Mapping[str, RunConfig]) -> None:
        self.results: dict[str, TrialResult] = {}
        self._out, self._plan, self._configs = out, plan, configs
        self._cells = {cell.trial_id: cell for cell in reversed(plan.cells)}
        self._running: dict[str, TrialProgress] = {}
        self._mirrored: set[str] = set()
        self._curve_due: dict[str, float] = {}
        self._tracker: Tracker | None = None
        self._retry_at = 0.0
        self._poll()

    @property
    def run_ids(self) -> dict[str, str]:
        return self._tracker.run_ids if self._tracker else {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the trials from a thread for as long as the block runs."""
        stop = threading.Event()
        steps = {
            trial_id: cell.steps for trial_id, cell in self._cells.items() if trial_id not in self.results
        }
        trials = {cell.trial_id for cell in self._plan.trials}

        def watch() -> None:
            with Bar("Starting", sum(steps.values())) as bar:
                stopping = False
                while not stopping:
                    stopping = stop.wait(_POLL_INTERVAL_S)
                    for cell, result in self._poll():
                        if not cell.reference or result.error:
                            say(f"{cell.label}: {outcome(result)}")
                    done = sum(count for trial_id, count in steps.items() if trial_id in self.results)
                    done += sum(progress.step for progress in self._running.values())
                    finished = len(trials & set(self.results))
                    label = f"{finished} of {len(trials)} trials, {len(self._running)} running"
                    bar.show(label, done, measured=done > 0)
                    if time.monotonic() >= self._retry_at:
                        self._with_tracker(self._mirror)

        self._with_tracker(self._mirror)
        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def collect(self) -> None:
        """Take in the last results, and try MLflow once more however it fared before."""
        self._poll()
        self._with_tracker(self._mirror)

    def close(self, status: str, files: Sequence[Path] = ()) -> None:
        if self._tracker:
            self._with_tracker(lambda tracker: tracker.close(status, files))

    def _poll(self) -> list[tuple[Cell, TrialResult]]:
        finished = []
        for trial_id in self._cells.keys() - self.results.keys():
            folder = TrialFolder.of(self._out, trial_id)
            if result := folder.result():
                self.results[trial_id] = result
                self._running.pop(trial_id, None)
                finished.append((self._cells[trial_id], result))
            elif progress := folder.progress():
                self._running[trial_id] = progress
        return finished

    def _mirror(self, tracker: Tracker) -> None:
        for trial_id, progress in self._running.items():
            if time.monotonic() >= self._curve_due.get(trial_id, 0):
                tracker.mirror(self._cells[trial_id], self._configs[trial_id].flat(), progress.curve, None)
                self._curve_due[trial_id] = time.monotonic() + _CURVE_INTERVAL_S
        for trial_id in [trial_id for trial_id in self.results if trial_id not in self._mirrored]:
            cell, result = self._cells[trial_id], self.results[trial_id]
            if not cell.reference:
                tracker.mirror(cell, self._configs[trial_id].flat(), result.curve, result)
            elif result.scores:
                tracker.mirror_reference(cell, result.scores)
            self._mirrored.add(trial_id)

    def _with_tracker(self, action: Callable[[Tracker], None]) -> None:
        try:
            self._tracker = self._tracker or Tracker(self._out, self._plan)
            action(self._tracker)
        except Exception as error:
            # The folders are the record, so training goes on. The message could quote a password in the URI.
            if not self._retry_at:
                say(
                    f"MLflow failed ({type(error).__name__}); check MLFLOW_TRACKING_URI. Training goes on, "
                    "and the same command mirrors the results later."
                )
            self._retry_at = time.monotonic() + _RETRY_INTERVAL_S


def outcome(result: TrialResult) -> str:
    if result.scores is None:
        return f"{result.state}. {result.error}"
    flag = ", collapsed to the identity" if result.scores.collapsed else ""
    return f"RMSE {result.scores.rmse_mm:,.0f} mm in {duration(result.seconds or 0)}{flag}"
