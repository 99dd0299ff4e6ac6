"""Camera intrinsics from KITTI's two kinds of text file."""

import math
from typing import NamedTuple

from dcae_storage.bucket import Location, local_copy
from dcae_storage.errors import DataError

MAX_BYTES = 1_000_000


class Intrinsics(NamedTuple):
    """A pinhole camera in pixels; the centre of the top left pixel is (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float


def read_matrix(path: Location) -> Intrinsics:
    """A row-major 3x3 camera matrix, on one line or three."""
    lines = [line.partition("#")[0] for line in _text(path).splitlines()]
    return _pinhole(" ".join(lines), 3, str(path))


def read_rectified(path: Location, camera: int) -> Intrinsics:
    """The left 3x3 of `P_rect_0C` in calib_cam_to_cam.txt. `K_0C` there is the unrectified camera."""
    key = f"P_rect_{camera:02d}"
    entries = (line.partition("#")[0].partition(":") for line in _text(path).splitlines())
    found = {_pinhole(numbers, 4, f"{key} in {path}") for name, _, numbers in entries if name.strip() == key}
    if len(found) != 1:
        raise DataError(
            f"{path} needs one line that starts with '{key}:', and has {len(found)}. "
            "Use calib_cam_to_cam.txt from the day's KITTI raw calibration archive."
        )
    return found.pop()


def _text(path: Location) -> str:
    try:
        with local_copy(path) as file:
            if file.stat().st_size > MAX_BYTES:
                raise DataError(f"{path} is over {MAX_BYTES:,} bytes, so it is no calibration. Replace it.")
            return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"Cannot read {path} ({error}). It must be a UTF-8 text file.") from error


def _pinhole(text: str, columns: int, where: str) -> Intrinsics:
    words = text.translate(str.maketrans(",;[]", "    ")).split()
    cure = f"It must hold a row-major 3x{columns} camera matrix, with points as decimal marks."
    try:
        numbers = [float(word) for word in words]
    except ValueError as error:
        raise DataError(f"{where}: {error}. {cure}") from error
    if len(numbers) != 3 * columns:
        raise DataError(f"{where} holds {len(numbers)} numbers, not {3 * columns}. {cure}")
    (fx, skew, cx), (zero, fy, cy), last = (numbers[row * columns :][:3] for row in range(3))
    if not all(map(math.isfinite, numbers)) or min(fx, fy) <= 0 or skew or zero or last != [0, 0, 1]:
        raise DataError(f"{where} is not of the form 'fx 0 cx / 0 fy cy / 0 0 1'. {cure}")
    return Intrinsics(fx, fy, cx, cy)
