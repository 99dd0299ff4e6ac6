"""Cameras, and a scanner's place beside them, from KITTI's text files."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dcae_storage.bucket import Location, local_copy
from dcae_storage.errors import DataError

MAX_BYTES = 1_000_000
_CAMERA, _SCANNER, _RAW_SCANNER = ("P2", "P_rect_02"), ("Tr_velo_to_cam", "Tr"), {"R": 9, "T": 3}

Entries = dict[str, list[str]]  # The text after each name's colon


class Intrinsics(NamedTuple):
    """A pinhole camera in pixels; the centre of the top left pixel is (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float


def read_matrix(path: Location) -> Intrinsics:
    """A row-major 3x3 camera matrix, on one line or three."""
    lines = [line.partition("#")[0] for line in _text(path).splitlines()]
    return _pinhole(_numbers(" ".join(lines), 9, str(path)), str(path))


def read_rectified(path: Location, camera: int) -> Intrinsics:
    """The left 3x3 of `P_rect_0C` in calib_cam_to_cam.txt. `K_0C` there is the unrectified camera."""
    key = f"P_rect_{camera:02d}"
    return _pinhole(_entry(path, _entries(path), [key], 12), f"{key} in {path}")


def read_intrinsics(path: Location) -> Intrinsics:
    """From a bare matrix, or the left colour camera's from any of KITTI's calibrations."""
    if not (entries := _entries(path)).keys() & {*_CAMERA, *_SCANNER, *_RAW_SCANNER}:
        return read_matrix(path)
    return _pinhole(_entry(path, _whole(path, entries), _CAMERA, 12), f"The camera in {path}")


def read_projection(path: Location) -> tuple[tuple[float, ...], tuple[int, int] | None]:
    """From the scanner to the left colour camera, as a row-major 3x4; and that one's size, if it is given.

    Takes the calibration of KITTI object or odometry, or either of KITTI raw's two files.
    """
    entries = _whole(path, _entries(path))
    camera, size = _entry(path, entries, _CAMERA, 12), None
    _pinhole(camera, f"The camera in {path}")
    if "P_rect_02" in entries:
        turn, shift = (_entry(path, entries, [key], count) for key, count in _RAW_SCANNER.items())
        pose = np.column_stack([turn.reshape(3, 3), shift])
        width, height = _entry(path, entries, ["S_rect_02"], 2).round().astype(int).tolist()
        size = (height, width) if min(height, width) > 0 else None
    else:
        pose = _entry(path, entries, _SCANNER, 12).reshape(3, 4)
    if "Tr" not in entries:  # Odometry's has the rectification in it already.
        pose = _entry(path, entries, ["R0_rect", "R_rect_00"], 9).reshape(3, 3) @ pose
    if not np.allclose(pose[:, :3] @ pose[:, :3].T, np.eye(3), atol=0.01):
        raise DataError(f"The scanner's pose in {path} is no rotation and shift. Check its row-major order.")
    return tuple((camera.reshape(3, 4) @ np.vstack([pose, (0, 0, 0, 1)])).flatten().tolist()), size


def _entries(path: Location) -> Entries:
    entries: Entries = defaultdict(list)
    for line in _text(path).splitlines():
        name, colon, numbers = line.partition("#")[0].partition(":")
        if colon:
            entries[name.strip()].append(numbers)
    return dict(entries)


def _whole(path: Location, entries: Entries) -> Entries:
    """KITTI raw has the cameras in one file, and the scanner in another beside it."""
    for key, name in (("P_rect_02", "calib_velo_to_cam.txt"), ("R", "calib_cam_to_cam.txt")):
        if key in entries and (other := path.parent / name).exists():
            return _entries(other) | entries
    return entries


def _entry(path: Location, entries: Entries, keys: Sequence[str], count: int) -> np.ndarray:
    key = next((key for key in keys if key in entries), keys[0])
    found = {tuple(_numbers(text, count, f"{key} in {path}")) for text in entries.get(key, [])}
    if len(found) != 1:
        raise DataError(
            f"{path} needs one line that starts with '{key}:', and has {len(found)}. Use KITTI's own "
            "calibration; for KITTI raw, calib_cam_to_cam.txt with calib_velo_to_cam.txt beside it."
        )
    return np.array(found.pop())


def _text(path: Location) -> str:
    try:
        with local_copy(path) as file:
            if file.stat().st_size > MAX_BYTES:
                raise DataError(f"{path} is over {MAX_BYTES:,} bytes, so it is no calibration. Replace it.")
            return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"Cannot read {path} ({error}). It must be a UTF-8 text file.") from error


def _numbers(text: str, count: int, where: str) -> np.ndarray:
    cure = f"It must hold {count} numbers, row by row, with points as decimal marks."
    try:
        numbers = np.array([float(word) for word in text.translate(str.maketrans(",;[]", "    ")).split()])
    except ValueError as error:
        raise DataError(f"{where}: {error}. {cure}") from error
    if len(numbers) != count:
        raise DataError(f"{where} holds {len(numbers)} numbers, not {count}. {cure}")
    if not np.isfinite(numbers).all():
        raise DataError(f"{where} holds a number that is not finite. {cure}")
    return numbers


def _pinhole(numbers: np.ndarray, where: str) -> Intrinsics:
    (fx, skew, cx), (zero, fy, cy), last = numbers.reshape(3, -1)[:, :3].tolist()
    if min(fx, fy) <= 0 or skew or zero or last != [0, 0, 1]:
        raise DataError(f"{where} is not of the form 'fx 0 cx / 0 fy cy / 0 0 1'. Write it row by row.")
    return Intrinsics(fx, fy, cx, cy)
