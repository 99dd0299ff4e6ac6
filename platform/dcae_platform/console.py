"""The terminal. Results go to standard output; progress and remarks to standard error."""

import sys
import time
from collections.abc import Iterable, Iterator

from rich import progress
from rich.console import Console

from dcae_storage.work import Progress

# A job's log cannot be redrawn, so it gets a line this often instead of a bar.
LOG_INTERVAL_S = 15.0


def console(*, stderr: bool = False) -> Console:
    """Without markup, so that paths and variant names are shown as they are."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


class Bar:
    """Progress with the time left: a bar on a terminal, and a line now and then in a log."""

    def __init__(self, label: str, total: float) -> None:
        self._total = total
        self._first: tuple[float, float] | None = None
        self._logged_at = time.monotonic()
        self._display = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.description}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._display.add_task(label, total=total)

    def __enter__(self) -> Bar:
        self._display.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._display.disable:
            self._display.stop()

    def show(self, label: str, done: float, *, measured: bool = True) -> None:
        """The pace is taken from the first `measured` call on, which leaves out start-up and resumed work."""
        now = time.monotonic()
        text = f"{label}: {done / max(self._total, 1):.0%}"
        if measured:
            since, done_then = self._first = self._first or (now, done)
            if done > done_then:
                text += f", {duration((self._total - done) * (now - since) / (done - done_then))} left"
        self._display.update(self._task, completed=done, description=text)
        if self._display.disable and now - self._logged_at > LOG_INTERVAL_S:
            self._logged_at = now
            say(text)


class TerminalProgress(Progress):
    def track[Item](self, items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
        with Bar(label, total) as bar:
            for done, item in enumerate(items, 1):
                yield item
                bar.show(label, done)

    def note(self, message: str) -> None:
        say(message)


PROGRESS = TerminalProgress()
