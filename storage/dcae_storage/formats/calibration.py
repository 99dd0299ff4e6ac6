"""Calibration files: KITTI's, ROS's camera_info, JSON, lines such as `K:`, or a bare camera matrix."""

import re
from contextlib import suppress

import numpy as np

from dcae_storage.bucket import Location, location
from dcae_storage.calibration import Calibration
from dcae_storage.cameras import Intrinsics, Lens, Size
from dcae_storage.errors import DataError
from dcae_storage.formats.entries import UNNAMED, Entries, Entry
from dcae_storage.formats.text import words_of
from dcae_storage.formats.trajectories import is_rigid

LEFT_CAMERA = 2  # KITTI's number for its left colour camera
_MATRIX = (
    *("K", "camera_matrix", "cam2img", "cam_K", "intrinsics", "intrinsic", "intrinsic_matrix"),
    *("camera_intrinsic", "camera_intrinsics", "cam_intrinsic", "mtx"),
)
_DISTORTION = re.compile(r"d|(cam(era)?|lens)?dist(ortion)?(coef\w*|param\w*|s)?")
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_PLAIN_LENSES = ("plumb_bob", "rational_polynomial", "radtan", "brown_conrady", "opencv", "pinhole", "none")
_FISHEYES = ("equidistant", "equi", "fisheye", "kannala_brandt")
_SCANNER, _CAMERA, _TO = "(lidar|velo(dyne)?)", "cam(era)?", "(2|to)"
_TO_CAMERA = re.compile(
    rf"(t|tr)?{_SCANNER}{_TO}{_CAMERA}(transform|matrix|pose)?|t{_CAMERA}{_SCANNER}|trvelocam"
    r"|tr|t|rt|extrinsics?(matrix)?"
)
_TO_SCANNER = re.compile(rf"(t|tr)?{_CAMERA}{_TO}{_SCANNER}(transform|matrix|pose)?|t{_SCANNER}{_CAMERA}")
_RAW_FILES = ("calib_cam_to_cam.txt", "calib_velo_to_cam.txt")
_FARTHEST_APART_M = 20
_NO_POSE = (
    "It lacks the LiDAR's pose in the camera's axes. Add that 3x4 or 4x4 matrix as T or lidar_to_camera, "
    "there or in a second file. If the points are in the camera's axes, it is the identity."
)
_NO_KITTI_POSE = (
    "It lacks the scanner's pose. For KITTI odometry that is the line 'Tr:', which only the calib.txt of "
    "data_odometry_calib.zip has; for KITTI raw, it is calib_velo_to_cam.txt beside it."
)


def read_calibration(*paths: Location | str, camera: int = LEFT_CAMERA) -> Calibration:
    """Several files add up, such as a camera's and a LiDAR's. `camera` chooses among KITTI's four."""
    files = [location(path, keep_links=True) for path in paths]
    entries = Entries(files)
    if entries.get("P_rect_02", "R") and len(files) == 1:  # KITTI raw has two files, side by side.
        others = [files[0].parent / name for name in _RAW_FILES if name != files[0].name]
        lacking = others[-1:] if entries.get("P_rect_02") else [] if entries.get(*_MATRIX) else others[:1]
        if present := [other for other in lacking if other.exists()]:
            entries = Entries([*files, *present])
    return _kitti(entries, camera) if _is_kitti(entries) else _general(entries)


def is_calibration(path: Location) -> bool:
    """Whether a file that may as well hold annotations names a camera."""
    with suppress(DataError):
        entries = Entries([path])
        if _is_kitti(entries) or entries.get(*_MATRIX, "fx"):
            return True
        return path.suffix.lower() == ".txt" and bool(_general(entries))  # A bare matrix
    return False


def camera_number(path: Location) -> int | None:
    """Which of KITTI's cameras a path names."""
    found = re.findall(r"/image_0?([0-3])(?=/)|_sync_\w+_image_0([23])\.\w+$", path.as_posix())
    return int("".join(found[-1])) if found else None


def _is_kitti(entries: Entries) -> bool:
    numbered = any(re.fullmatch(r"p(rect0)?[0-3]", name) for name in entries.by_name)
    return numbered and not entries.get(*_MATRIX, "fx")


def _kitti(entries: Entries, camera: int) -> Calibration:
    """`P_rect_0C` is the rectified camera. `K_0C` beside it is not that of the images."""
    names = (f"P{camera}", f"P_rect_{camera:02d}")
    if not (entry := entries.get(*names)):
        raise DataError(f"{entries.source} has no line {' or '.join(names)}. Use KITTI's own calibration.")
    matrix, pose = entry.numbers(12).reshape(3, 4), _pose(entries)
    if pose is not None and not entries.get("Tr"):  # Odometry's has the rectification in it already.
        if not (turn := entries.get("R0_rect", "R_rect_00", "R_rect")):
            raise DataError(f"{entries.source} has no line R0_rect. Use KITTI's own calibration.")
        pose = _rigid(turn.numbers(9).reshape(3, 3) @ pose[:3], turn.where)
    stated = entries.get(f"S_rect_{camera:02d}")
    return Calibration(
        _pinhole(matrix, entry.where),
        None if pose is None else tuple((matrix @ pose).flatten().tolist()),
        size=_whole(*stated.numbers(2)) if stated else _size(entries),
        source=entries.source,
        offset_m=tuple(np.linalg.solve(matrix[:, :3], matrix[:, 3]).tolist()),
        no_projection=_NO_KITTI_POSE,
    )


def _general(entries: Entries) -> Calibration:
    matrix, where = _matrix(entries)
    pose = _pose(entries)
    return Calibration(
        _pinhole(matrix, where),
        None if pose is None else tuple((matrix @ pose).flatten().tolist()),
        _lens(entries),
        _size(entries),
        entries.source,
        no_projection=_NO_POSE,
    )


def _matrix(entries: Entries) -> tuple[np.ndarray, str]:
    """As 3x4, and where it is written."""
    parts = list(filter(None, map(entries.get, Intrinsics._fields)))
    if entry := entries.get(*_MATRIX) or (
        None if parts else entries.get("P") or entries.only_list() or entries.get(UNNAMED)
    ):
        numbers, where = entry.numbers(9, 4, 12, 16), entry.where
    elif len(parts) == len(Intrinsics._fields):
        numbers, where = np.concatenate([part.numbers(1) for part in parts]), entries.source
    else:
        raise DataError(
            f"{entries.source} has no camera matrix. Name its 9 numbers K or camera_matrix, or give fx, fy, "
            "cx and cy."
        )
    if len(numbers) == 4:
        numbers = Intrinsics(*numbers).matrix.flatten()
    matrix = numbers[:12].reshape(3, -1)
    if matrix.shape == (3, 3) and not matrix[:2, 2].any():  # Column by column, as Open3D writes it
        matrix = matrix.T
    return np.pad(matrix, ((0, 0), (0, 4 - matrix.shape[1]))), where


def _pinhole(matrix: np.ndarray, where: str) -> Intrinsics:
    (fx, skew, cx), (zero, fy, cy), last = matrix[:, :3].tolist()
    if min(fx, fy) <= 0 or not (cx or cy) or abs(skew) > fx / 100 or zero or last != [0, 0, 1]:
        raise DataError(f"{where} is not of the form 'fx 0 cx / 0 fy cy / 0 0 1'. Write it row by row.")
    return Intrinsics(fx, fy, cx, cy)


def _lens(entries: Entries) -> Lens | None:
    named = entries.get("distortion_model", "camera_model", "model")
    model = " ".join(words_of(named.text)).lower() if named else _PLAIN_LENSES[0]
    fisheye = model in _FISHEYES
    if entry := entries.get(*filter(_DISTORTION.fullmatch, entries.by_name)):
        numbers = entry.numbers(*((4,) if fisheye else (4, 5, 8, 12, 14, 0)))
    else:
        names = [name for name in _COEFFICIENTS if name[0] == "k"][:4] if fisheye else _COEFFICIENTS
        numbers = np.array([part.numbers(1)[0] if (part := entries.get(name)) else 0 for name in names])
        # Left unread, it would move points by many pixels without a word.
        for name in (name for name in entries.by_name if "distort" in name and name != "distortionmodel"):
            if re.search("[1-9]", (other := entries.by_name[name][0]).text):
                raise DataError(
                    f"{other.where} is not understood. Give k1, k2, p1, p2 and k3 in one list, as D."
                )
    if not (fisheye or numbers.any()):
        return None
    if numbers[8:].any() or not (fisheye or model in _PLAIN_LENSES):
        raise DataError(
            f"{entries.source} has a distortion model ({model}, {len(numbers)} numbers) other than "
            "plumb_bob, rational_polynomial or equidistant. Undistort the images, and give their matrix."
        )
    return Lens(tuple(numbers[:8].tolist()), fisheye)


def _pose(entries: Entries) -> np.ndarray | None:
    """4x4, from the scanner's axes to the camera's."""
    for pattern in (_TO_CAMERA, _TO_SCANNER):
        for name in sorted(entries.by_name, key=len, reverse=True):
            prefix = re.sub(r"(translation|t)$", "", name)
            shift, turn = entries.by_name[name][0], None
            if prefix != name and len(words_of(shift.text)) == 3:
                turn = entries.get(f"{prefix}rotation", f"{prefix}R")
            if (pattern.fullmatch(prefix or "t") if turn else pattern.fullmatch(name)) and (
                entry := entries.get(name)
            ):
                pose = _transform(entry, turn)
                return pose if pattern is _TO_CAMERA else np.linalg.inv(pose)
    return None


def _transform(entry: Entry, turn: Entry | None) -> np.ndarray:
    if turn:
        return _rigid(np.column_stack([turn.numbers(9).reshape(3, 3), entry.numbers(3)]), turn.where)
    matrix = entry.numbers(12, 16).reshape(-1, 4)
    if len(matrix) == 4 and not matrix[:3, 3].any() and matrix[3, :3].any():  # Column by column
        matrix = matrix.T
    return _rigid(matrix, entry.where)


def _rigid(matrix: np.ndarray, where: str) -> np.ndarray:
    if not is_rigid(matrix):
        raise DataError(f"{where} is no rotation and shift. Check its numbers, and their row-major order.")
    if (apart_m := np.linalg.norm(matrix[:3, 3])) > _FARTHEST_APART_M:
        raise DataError(f"{where} puts the LiDAR {apart_m:,.0f} m from the camera. Give the shift in metres.")
    return np.vstack([matrix[:3], (0, 0, 0, 1)])


def _size(entries: Entries) -> Size | None:
    width, height = (entries.get(f"image_{side}", side, side[0]) for side in ("width", "height"))
    if width and height:
        return _whole(width.numbers(1)[0], height.numbers(1)[0])
    both = entries.get("resolution")  # Other names for the pair come in either order.
    return _whole(*both.numbers(2)) if both else None


def _whole(width: float, height: float) -> Size | None:
    return (round(height), round(width)) if min(height, width) >= 1 else None
