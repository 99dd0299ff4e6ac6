"""The files below a folder, and the order of their names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dcae_storage.bucket import BucketPath, Location
from dcae_storage.errors import DataError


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


def below(root: Location, path: str) -> Location:
    """A path that starts with ../ leads beside `root`, even if that is a link."""
    if isinstance(root, Path) and path.startswith("../"):
        return Path(os.path.normpath(root / path))
    return root / path


def relative(root: Location, path: Location) -> str:
    inside = str(path).removeprefix(f"{root}/")
    return inside if inside != str(path) else os.path.relpath(str(path), str(root))


def natural(name: str) -> list[str]:
    """A key that sorts 9 before 10."""
    return [part.rjust(24, "0") if part.isdigit() else part for part in re.split(r"(\d+)", name)]
