"""Watching a study from the driver: progress for the user, and runs for MLflow.

Progress is read from the trials' folders. That works alike under Tune and Train, and holds up no worker.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue

from dcae_core.errors import UsageError
from dcae_platform.console import Bar, duration, say
from dcae_platform.data.label import DataLabel
from dcae_platform.plan import Cell
from dcae_platform.records.trial import VISIBLE_WITHIN_S, Outcome, TrialProgress, TrialResult
from dcae_platform.report.columns import rmse_column
from dcae_platform.run.preparation import Prepared
from dcae_platform.tracking import store
from dcae_platform.tracking.runs import Tracker
from dcae_platform.worker.job import Job, JobSource
from dcae_storage.bucket import Location
from dcae_storage.locks import Lease

_POLL_INTERVAL_S = 0.5
_CURVE_INTERVAL_S = 10.0
_RETRY_INTERVAL_S = 10.0


class Monitor:
    def __init__(self, study: Prepared, lease: Lease) -> None:
        store.configure()  # Now, since the engines put the environment back as they found it.
        self.results: dict[str, TrialResult] = {}
        self.plan = study.plan  # A search puts a longer one here with each trial, after adding to `trials`.
        self.run_ids: dict[str, str] = {}
        self._study, self._lease = study, lease
        self._cells: dict[str, Cell] = {}
        self._running: dict[str, TrialProgress] = {}
        self._active, self._ended = set[str](), SimpleQueue[str]()
        self._enrolled = 0  # How many of the plan's cells
        self._unmirrored, self._arrived = deque[str](), list[str]()
        self._curve_due: dict[str, float] = {}
        self._tracker: Tracker | None = None
        self._connected = False  # Whether the last attempt reached MLflow
        self._retry_at, self._stop = 0.0, threading.Event()

    def follow(self, study: Prepared) -> None:
        """Go on to the same study's next round."""
        self._study, self.plan, self._enrolled = study, study.plan, 0

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Import MLflow and make its store while the block waits for Ray. The tracker reports faults."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(store.connect, self._study.out)
            yield

    def following(self, source: JobSource) -> JobSource:
        return _Followed(source, self._active.add, self._end)

    def _end(self, source: JobSource, job: Job, outcome: Outcome) -> None:
        self._lease.check()
        trial_id = job.folder.path.name
        self._study.store.record(trial_id, outcome)
        if isinstance(outcome, TrialResult):
            self._arrived.append(trial_id)
        source.ended(job, outcome)
        self._active.discard(trial_id)
        self._ended.put(trial_id)

    @contextmanager
    def watching(self, trials: int, steps: int) -> Iterator[None]:
        """Follow the trials from a thread while the block runs. The numbers are the study's totals."""

        def report() -> None:
            for cell, result in self._poll():
                if not cell.reference or result.error:
                    say(f"{cell.label}: {outcome(result, self.plan.data)}")

        def watch() -> None:
            with Bar("Starting", steps) as bar:
                while not self._stop.wait(_POLL_INTERVAL_S):
                    if time.monotonic() >= self._retry_at:
                        self._with_tracker(self._mirror)
                    with suppress(OSError, UsageError):  # Storage that stays away stops the study elsewhere.
                        report()
                    finished = [self._cells[key] for key in self.results if not self._cells[key].reference]
                    done = sum(cell.steps for cell in finished if not cell.model_id)
                    done += sum(progress.step for progress in self._running.values())
                    label = f"{len(finished)} of {trials} trials, {len(self._active)} running"
                    bar.show(label, done, measured=bool(self._running))

        self._poll()  # What was done before is no news.
        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()
            self._stop.clear()
        report()

    def collect(self) -> None:
        """Take in the last results, and try MLflow once more however it fared before."""
        self._enrol()
        self._read(self._cells)
        deadline = time.monotonic() + VISIBLE_WITHIN_S
        for trial_id in self._arrived:
            folder, result = self._study.folder(trial_id), self.results[trial_id]
            if result.state == "failed":
                folder.finish(result)  # Its fault may be that its node cannot see the folder.
            elif not folder.wait_for_files(deadline):
                raise UsageError(
                    f"A trial has ended, but its files are not in {folder.path}. Every node must see that."
                )
        for _ in range(max(len(self._unmirrored), 1)):
            if self._with_tracker(self._mirror) or not self._connected:
                break

    def close(self, status: str, files: Sequence[Location] = ()) -> None:
        if self._tracker or self.run_ids:
            self._with_tracker(lambda tracker: tracker.close(status, files))

    def _poll(self) -> list[tuple[Cell, TrialResult]]:
        """Look only at the trials that are new or with a worker, so that a large study costs no more."""
        due = self._enrol()
        while not self._ended.empty():
            due[self._ended.get()] = None
        finished = self._read(due)
        for trial_id in [
            key for key in self._active.copy() if key in self._cells and key not in self.results
        ]:
            if progress := self._study.folder(trial_id).progress():
                self._running[trial_id] = progress
        return finished

    def _enrol(self) -> dict[str, None]:
        """The ids that the plan has gained."""
        cells, known = self.plan.cells[self._enrolled :], len(self._cells)
        self._enrolled += len(cells)
        for cell in cells:
            self._cells.setdefault(cell.trial_id, cell)
        for cell in cells:
            if cell.model_id in self._study.trials and cell.model_id not in self._cells:  # It has no row.
                training: dict[str, object] = {
                    "trial_id": cell.model_id,
                    "model_id": None,
                    "variant": f"training of {cell.variant}",
                    "factors": {},
                }
                self._cells[str(cell.model_id)] = cell.model_copy(update=training)
        return dict.fromkeys(itertools.islice(self._cells, known, None))

    def _read(self, trial_ids: Iterable[str]) -> list[tuple[Cell, TrialResult]]:
        finished = []
        for trial_id in [key for key in trial_ids if key in self._cells and key not in self.results]:
            if result := self._study.result(trial_id):
                self.results[trial_id] = result
                self._running.pop(trial_id, None)
                self._unmirrored.append(trial_id)
                finished.append((self._cells[trial_id], result))
        return finished

    def _mirror(self, tracker: Tracker) -> None:
        while self._unmirrored and not self._stop.is_set():  # A stop does not wait for a backlog.
            self._unmirrored.rotate(-1)  # One that MLflow refuses thus waits behind the others.
            trial_id = self._unmirrored[-1]
            cell, result = self._cells[trial_id], self.results[trial_id]
            if not cell.reference:
                tracker.mirror(cell, self._study.trials[trial_id].config.flat(), result.curve, result)
            elif result.scores:
                tracker.mirror_reference(cell, result.scores)
            self._unmirrored.pop()
        for trial_id, progress in self._running.items():
            if time.monotonic() >= self._curve_due.get(trial_id, 0):
                self._curve_due[trial_id] = time.monotonic() + _CURVE_INTERVAL_S
                tracker.mirror(
                    self._cells[trial_id], self._study.trials[trial_id].config.flat(), progress.curve, None
                )

    def _with_tracker(self, action: Callable[[Tracker], None]) -> bool:
        try:
            if self._tracker is None:
                self._connected = False
                self._tracker = Tracker(self._study.out, self.plan)
                self.run_ids, self._connected = self._tracker.run_ids, True
            action(self._tracker)
        except Exception as error:
            # The folders are the record, so training goes on. The message could quote a password in the URI.
            if not self._retry_at:
                say(
                    f"MLflow failed ({type(error).__name__}); check MLFLOW_TRACKING_URI. Training goes on. "
                    "The runs follow once it answers, or with the same command."
                )
            # The failed call may yet have taken effect, so a new tracker asks the server what it has.
            self._tracker, self._retry_at = None, time.monotonic() + _RETRY_INTERVAL_S
            return False
        return True


@dataclass(frozen=True)
class _Followed:
    source: JobSource
    on_take: Callable[[str], None]
    on_end: Callable[[JobSource, Job, Outcome], None]

    def take(self) -> Job | None:
        if job := self.source.take():
            self.on_take(job.folder.path.name)
        return job

    def ended(self, job: Job, outcome: Outcome) -> None:
        self.on_end(self.source, job, outcome)


def outcome(result: TrialResult, data: DataLabel) -> str:
    if result.state == "pruned":
        return f"pruned at step {result.curve[-1].step:,}"
    if result.scores is None:
        return f"{result.state}. {result.error}"
    error = f"RMSE {rmse_column(data).with_unit(result.scores.rmse_mm)} in {duration(result.seconds or 0)}"
    return ", ".join([error, *result.flags])
