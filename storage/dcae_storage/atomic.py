"""Writes that a reader sees whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dcae_storage.bucket import BucketPath, Location, children, local_copy

SCRATCH_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: Location) -> Iterator[Path]:
    """Yield a local scratch path that replaces `path` once the block has succeeded."""
    folder = Path(tempfile.gettempdir()) if isinstance(path, BucketPath) else path.parent
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f".{path.name}.{secrets.token_hex(4)}{SCRATCH_SUFFIX}"
    try:
        yield scratch
        if isinstance(path, BucketPath):
            path.upload(scratch)
        else:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(scratch)  # A full disk's error names no file.
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Location, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def transient(folder: Location, prefix: str) -> Iterator[Location]:
    """An empty file with a new name, for the block. Those that a killed process left are removed."""
    for old in children(folder):
        if old.name.startswith(prefix):
            old.unlink(missing_ok=True)
    write(path := folder / f"{prefix}{secrets.token_hex(8)}", b"")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def copy(source: Location, target: Location) -> None:
    with local_copy(source) as file, atomic_path(target) as scratch:
        shutil.copyfile(file, scratch)
