"""How data sets lie on disk. A layout finds frames; it reads no pixels."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dcae_storage.bucket import BucketPath, Location
from dcae_storage.calibration import Intrinsics
from dcae_storage.errors import DataError
from dcae_storage.scans import View


@dataclass(frozen=True, slots=True)
class FoundFrame:
    """One frame's files, as POSIX paths relative to the data set's folder."""

    split: str
    drive: str
    camera: int
    frame: int
    sparse: str
    truth: str | None
    image: str | None
    intrinsics: Intrinsics | None
    view: View | None = None  # Of a scan


def walk(root: Location) -> Iterator[str]:
    """Relative paths of all visible files, in a fixed order, through symbolic links but not round a loop."""

    def visit(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
        real = folder.resolve()
        if real in above:
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise DataError(f"Cannot list {folder} ({error.strerror}). Check the path.") from error
        for entry in entries:
            if _hidden(entry.name):
                continue
            if entry.is_dir():
                yield from visit(folder / entry.name, f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name

    if isinstance(root, BucketPath):
        parted = sorted(path.split("/") for path in root.listing)
        return ("/".join(parts) for parts in parted if not any(map(_hidden, parts)))
    return visit(root, "", frozenset())


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "lost+found")
