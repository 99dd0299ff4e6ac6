"""Depth maps in separate folders, matched by name."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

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
    confidences = {predictions.CONFIDENCE.format(path[: -len(".png")]) for path in paths}
    paths = [path for path in paths if not (path in confidences and predictions.is_prediction(folder / path))]
    paths = paths or [path for path in found if path.lower().endswith(".npy")]
    listed = set(found)
    files: dict[str, Path] = {}
    for path in [path for path in paths if kind and kind in path] or paths:
        file = _exact(folder, path, listed)
        if (other := files.setdefault(pairing_name(path), file)) != file:
            raise DataError(f"{other} and {file} name the same frame. Give a folder with one.")
    if not files:
        raise DataError(f"No PNG or .npy files in {folder}. Give a folder of 16-bit depth maps.")
    return files


def _exact(folder: Path, path: str, listed: set[str]) -> Path:
    """Where a prediction's PNG could not hold its depth, an array does."""
    metres = predictions.METRES.format(path[: -len(".png")])
    return folder / (metres if metres in listed and predictions.is_prediction(folder / path) else path)


def named_after(frames: Sequence[tuple[str, str]], folder: Path) -> list[Path]:
    """For each frame's paths of its input and its ground truth, its prediction in `folder`.

    That lies under the same path or its end, as `dcae predict` writes it, or else has the same pairing name.
    """
    listed, found = set(walk(folder)), list[Path | None]()
    by_name = functools.cache(lambda: depth_files(folder))
    for paths in frames:
        parts = [PurePosixPath(path).with_suffix(".png").parts for path in paths]
        ends = ["/".join(each[at:]) for each in parts for at in range(len(each))]
        if own := next((end for end in ends if end in listed), None):
            found.append(_exact(folder, own, listed))
        else:
            found.append(
                next((by_name()[name] for name in map(pairing_name, ends) if name in by_name()), None)
            )
    files = [file for file in found if file]
    if missing := [paths[0] for paths, file in zip(frames, found, strict=True) if not file]:
        raise DataError(
            f"{folder} has no file for {len(missing):,} of the {len(frames):,} scored frames: "
            f"{first_few(missing)}. Files pair by name, so name each after its input or its ground truth."
        )
    if twice := [file for file, count in Counter(files).items() if count > 1]:
        raise DataError(f"{twice[0]} fits several scored frames. Give each its frame's whole path.")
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
