"""Depth maps in separate folders, matched by name."""

from pathlib import Path

from dcae_storage import predictions
from dcae_storage.errors import DataError, first_few
from dcae_storage.layouts.kitti import pairing_name
from dcae_storage.tree import walk
from dcae_storage.work import SILENT, Progress


def depth_files(folder: Path, kind: str | None = None) -> dict[str, Path]:
    """The PNGs at any depth in a folder, or else its arrays, under the names by which they pair.

    KITTI keeps inputs and ground truth side by side. Where paths contain `kind`, only those count.
    """
    found = list(walk(folder))
    paths = [path for path in found if path.lower().endswith(".png")]
    paths = paths or [path for path in found if path.lower().endswith(".npy")]
    exact = set(found) & {predictions.METRES.format(path[: -len(".png")]) for path in paths}
    files: dict[str, Path] = {}
    for path in [path for path in paths if kind and kind in path] or paths:
        # Where a prediction's PNG could not hold its depth, an array does.
        metres = predictions.METRES.format(path[: -len(".png")])
        file = folder / (metres if metres in exact and predictions.is_prediction(folder / path) else path)
        if (other := files.setdefault(pairing_name(path), file)) != file:
            raise DataError(f"{other} and {file} name the same frame. Give a folder with one.")
    if not files:
        raise DataError(f"No PNG or .npy files in {folder}. Give a folder of 16-bit depth maps.")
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
