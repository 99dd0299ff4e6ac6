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
from dcae_platform.plan import Cell, DataLabel, Plan
from dcae_platform.report.columns import rmse_column
from dcae_platform.tracking import Tracker
from dcae_platform.trial import TrialFolder, TrialProgress, TrialResult

_POLL_INTERVAL_S = 0.5
_CURVE_INTERVAL_S = 10.0
_RETRY_INTERVAL_S = 30.0


class Monitor:
    def __init__(self, out: Path, plan: Plan, configs: Mapping[str, RunConfig]) -> None:
        self.results: dict[str, TrialResult] = {}
        self.plan = plan  # A search puts a longer one here with each trial, after adding to `configs`.
        self._out, self._configs = out, configs
        self._cells: dict[str, Cell] = {}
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
    def watching(self, trials: int, steps: int) -> Iterator[None]:
        """Follow the trials from a thread while the block runs. The numbers are the study's totals."""
        stop = threading.Event()

        def watch() -> None:
            with Bar("Starting", steps) as bar:
                stopping = False
                while not stopping:
                    stopping = stop.wait(_POLL_INTERVAL_S)
                    for cell, result in self._poll():
                        if not cell.reference or result.error:
                            say(f"{cell.label}: {outcome(result, self.plan.data)}")
                    finished = [
                        cell for cell in map(self._cells.__getitem__, self.results) if not cell.reference
                    ]
                    done = sum(cell.steps for cell in finished if not cell.model_id)
                    done += sum(progress.step for progress in self._running.values())
                    label = f"{len(finished)} of {trials} trials, {len(self._running)} running"
                    bar.show(label, done, measured=bool(self._running))
                    if time.monotonic() >= self._retry_at:
                        self._with_tracker(self._mirror)

        self._poll()  # What a search had done before is no news.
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
        finished, cells = [], self.plan.cells
        for cell in cells:
            self._cells.setdefault(cell.trial_id, cell)
        for cell in cells:
            if cell.model_id and cell.model_id not in self._cells:  # A training with no row of its own
                training: dict[str, object] = {
                    "trial_id": cell.model_id,
                    "model_id": None,
                    "variant": f"training of {cell.variant}",
                    "factors": {},
                }
                self._cells[cell.model_id] = cell.model_copy(update=training)
        for trial_id in [trial_id for trial_id in self._cells if trial_id not in self.results]:
            if result := self.plan.result(self._out, trial_id):
                self.results[trial_id] = result
                self._running.pop(trial_id, None)
                finished.append((self._cells[trial_id], result))
            elif progress := TrialFolder.of(self._out, trial_id).progress():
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
            self._tracker = self._tracker or Tracker(self._out, self.plan)
            action(self._tracker)
        except Exception as error:
            # The folders are the record, so training goes on. The message could quote a password in the URI.
            if not self._retry_at:
                say(
                    f"MLflow failed ({type(error).__name__}); check MLFLOW_TRACKING_URI. Training goes on, "
                    "and the same command mirrors the results later."
                )
            self._retry_at = time.monotonic() + _RETRY_INTERVAL_S


def outcome(result: TrialResult, data: DataLabel) -> str:
    if result.state == "pruned":
        return f"pruned at step {result.curve[-1].step:,}"
    if result.scores is None:
        return f"{result.state}. {result.error}"
    error = f"RMSE {rmse_column(data).with_unit(result.scores.rmse_mm)} in {duration(result.seconds or 0)}"
    return ", ".join([error, *result.flags])
