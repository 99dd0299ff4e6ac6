"""Locks that end with their holder, however it dies."""

import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from dcae_storage import atomic
from dcae_storage.bucket import BucketPath, Location

RENEWAL_S, EXPIRY_S = 3.0, 20.0


class Held(Exception):
    """Another live process has the lock."""


class Lost(Exception):
    """The holder was silent for so long that another process has taken the lock."""


@dataclass(frozen=True)
class Lease:
    """Proof of holding a lock. It can be sent to the processes that write under that lock."""

    mark: BucketPath | None = None  # A file system's lock needs none, since only death ends it.

    def check(self) -> None:
        """Call this before each write that the lock protects."""
        if self.mark and not self.mark.exists():
            raise Lost(f"Another process has taken over {self.mark.parent.parent}.")


@contextmanager
def locked(path: Location, *, wait: bool) -> Iterator[Lease]:
    if isinstance(path, BucketPath):
        with _leased(path, wait) as lease:
            yield lease
        return
    try:
        # The second lets `is_held` in another process finish its look.
        held = FileLock(path).acquire(timeout=-1 if wait else 1)
    except Timeout as error:
        raise Held from error
    with held:
        yield Lease()


def is_held(path: Location) -> bool:
    if isinstance(path, BucketPath):
        return any(time.time() - renewed_s < EXPIRY_S for renewed_s in _leases(path).values())
    try:
        with FileLock(path, timeout=0):
            return False
    except OSError as error:  # Timeout is one, and so is a folder that we may only read.
        return isinstance(error, Timeout)


@contextmanager
def _leased(folder: BucketPath, wait: bool) -> Iterator[Lease]:
    """A bucket has no locks. Each contender writes an object and then lists them, and must be alone.

    S3 lists every finished write, so of two contenders at least one sees the other. The holder keeps
    writing its object, and one that has grown old by the server's clock is a dead holder's. A holder
    whose object has been removed for that reason never writes it again.
    """
    first_seen: dict[str, float] = {}
    while True:
        mine = folder / secrets.token_hex(8)
        atomic.write(mine, b"")
        others = _leases(folder)
        now_s = others.pop(mine.name)
        for name in [name for name, renewed_s in others.items() if now_s - renewed_s > EXPIRY_S]:
            (folder / name).unlink(missing_ok=True)
            del others[name]
        if not others:
            break
        mine.unlink(missing_ok=True)
        if not wait and any(first_seen.setdefault(name, at_s) < at_s for name, at_s in others.items()):
            raise Held
        time.sleep(random.SystemRandom().uniform(0.5, 1.5))
    released = threading.Event()

    def renew() -> None:
        renewed_s = time.time()
        while not released.wait(RENEWAL_S):
            with suppress(OSError):
                started_s = time.time()
                if not mine.exists():
                    return
                atomic.write(mine, b"")
                # So late, it may have been removed between the look and the write.
                if time.time() - renewed_s > EXPIRY_S - RENEWAL_S and _leases(folder).keys() - {mine.name}:
                    mine.unlink(missing_ok=True)
                    return
                renewed_s = started_s

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield Lease(mine)
    finally:
        released.set()
        thread.join()
        mine.unlink(missing_ok=True)


def _leases(folder: BucketPath) -> dict[str, float]:
    return {name: listed.modified_s for name, listed in BucketPath(folder.key).listing.items()}
