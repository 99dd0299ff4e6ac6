"""Locks that end with their holder, however it dies."""

import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from dcae_storage import atomic
from dcae_storage.bucket import BucketPath, Location

RENEWAL_S, EXPIRY_S = 3.0, 20.0


class Held(Exception):
    """Another live process has the lock."""


def locked(path: Location, *, wait: bool) -> AbstractContextManager[object]:
    if isinstance(path, BucketPath):
        return _leased(path, wait)
    try:
        # The second lets `is_held` in another process finish its look.
        return FileLock(path).acquire(timeout=-1 if wait else 1)
    except Timeout as error:
        raise Held from error


def is_held(path: Location) -> bool:
    if isinstance(path, BucketPath):
        return any(time.time() - renewed_s < EXPIRY_S for renewed_s in _leases(path).values())
    try:
        with FileLock(path, timeout=0):
            return False
    except OSError as error:  # Timeout is one, and so is a folder that we may only read.
        return isinstance(error, Timeout)


@contextmanager
def _leased(folder: BucketPath, wait: bool) -> Iterator[None]:
    """A bucket has no locks. Each contender writes an object and then lists them, and must be alone.

    S3 lists every finished write, so of two contenders at least one sees the other. The holder keeps
    writing its object, and one that has grown old by the server's clock is a dead holder's.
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
        while not released.wait(RENEWAL_S):
            with suppress(OSError):
                atomic.write(mine, b"")

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        mine.unlink(missing_ok=True)


def _leases(folder: BucketPath) -> dict[str, float]:
    return {name: listed.modified_s for name, listed in BucketPath(folder.key).listing.items()}
