"""Depth PNGs in separate folders, matched by name."""

from pathlib import Path

from dcae_storage.errors import DataError, first_few
from dcae_storage.layouts import walk
from dcae_storage.layouts.kitti import pairing_name
from dcae_storage.work import SILENT, Progress


def depth_files(folder: Path, kind: str | None = None) -> dict[str, Path]:
    """The PNGs at any depth in a folder, under the names by which they pair.

    KITTI keeps inputs and ground truth side by side. Where paths contain `kind`, only those count.
    """
    paths = [path for path in walk(folder) if path.lower().endswith(".png")]
    files: dict[str, Path] = {}
    for path in [path for path in paths if kind and kind in path] or paths:
        other = files.setdefault(pairing_name(path), folder / path)
        if other != folder / path:
            raise DataError(f"{other} and {folder / path} name the same frame. Give a folder with one.")
    if not files:
        raise DataError(f"No PNG files in {folder}. Give a folder of 16-bit depth maps.")
    return files


def partners(
    truths: dict[str, Path], folder: Path, kind: str | None = None, progress: Progress = SILENT
) -> dict[str, Path]:
    """For each ground-truth map, the file of the same name in `folder`. A gap would bias the score."""
    files = depth_files(folder, kind)
    if missing := [path.name for name, path in truths.items() if name not in files]:
        raise DataError(
            f"{folder} has no file for {len(missing):,} of {len(truths):,} ground-truth maps: "
            f"{first_few(missing)}. Files pair by name, so name each after its input or its ground truth."
        )
    if extra := [path.name for name, path in files.items() if name not in truths]:
        progress.note(f"Not scored, for lack of ground truth: {first_few(extra)}.")
    return files
