"""Work over many files: threads with bounded memory, and a hook for the caller's progress bar."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


class Progress:
    """Hears how long jobs go. This one stays silent; the command line draws bars."""

    def track[Item](self, items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
        return items

    def note(self, message: str) -> None:
        """Receive a remark that the user should read."""


SILENT = Progress()


def threaded[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads, in order. Unlike `Executor.map`, it holds only a few results at a time."""
    threads = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(threads) as pool:
        submitted = (pool.submit(function, item) for item in items)
        window = deque(itertools.islice(submitted, 4 * threads))
        while window:
            yield window.popleft().result()
            window.extend(itertools.islice(submitted, 1))
