"""Depth as files and arrays hold it: a 16-bit PNG, a NumPy array or a point cloud."""

import io
from collections.abc import Collection

import numpy as np

from dcae_storage import codec
from dcae_storage.bucket import Location, local_copy
from dcae_storage.errors import DataError
from dcae_storage.formats import clouds
from dcae_storage.formats.clouds import FLOATS_A_POINT, Cloud

SUFFIXES = (".png", ".npy", *clouds.SUFFIXES)
_MAX_BYTES = 8 * codec.MAX_PIXELS + 4096
_MAX_BIN_BYTES = 4 * FLOATS_A_POINT[-1] * clouds.MAX_POINTS
# An array that is 3 to 6 wide and longer than this is no picture.
_LEAST_POINTS, _LEAST_POINTS_IN_COLUMNS = 16, 4096


def read_content(path: Location) -> bytes:
    with local_copy(path) as file:
        if file.stat().st_size > (_MAX_BIN_BYTES if path.suffix.lower() == ".bin" else _MAX_BYTES):
            limits = f"{codec.MAX_PIXELS:,} pixels or {clouds.MAX_POINTS:,} points"
            raise DataError(f"{path} is too large for a frame. The limit is {limits}.")
        return file.read_bytes()


def read_values(path: Location, content: bytes) -> np.ndarray | Cloud:
    """A map of (H, W) whole codes or float metres, or a cloud."""
    suffix = path.suffix.lower()
    if suffix in clouds.SUFFIXES:
        return clouds.read_cloud(path, content)
    if suffix != ".npy":
        return codec.read_codes(path, content)
    try:
        values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise DataError(f"{path} is not a whole array of numbers. Save it with numpy.save.") from error
    return as_cloud(values) or as_map(values, str(path))


def as_cloud(values: np.ndarray) -> Cloud | None:
    if {"x", "y", "z"} <= set(values.dtype.names or ()):
        return Cloud(np.column_stack([values[axis].ravel() for axis in "xyz"]).astype(float))
    values = values.squeeze()
    if values.ndim != 2 or values.dtype.kind != "f":
        return None
    if len(values) in FLOATS_A_POINT and values.shape[1] > _LEAST_POINTS_IN_COLUMNS:
        values = values.T
    return Cloud(values[:, :3]) if values.shape[1] in FLOATS_A_POINT and len(values) > _LEAST_POINTS else None


def as_map(values: np.ndarray, what: str) -> np.ndarray:
    shape = values.shape
    values = values.squeeze() if values.ndim > 2 else values
    if values.ndim != 2 or not values.size or (values.shape[1] in FLOATS_A_POINT and len(values) > 100):
        raise DataError(
            f"{what} has the shape {shape}. A depth map has (height, width), and a point cloud is a file "
            "with 3 to 6 floats in each row."
        )
    if values.size > codec.MAX_PIXELS:
        raise DataError(f"{what} has over {codec.MAX_PIXELS:,} pixels, which is the limit. Resize it.")
    if values.dtype.kind != "f" and (values.dtype.kind not in "iu" or values.dtype.itemsize == 1):
        raise DataError(f"{what} holds {values.dtype}. Give metres as floating-point numbers.")
    return values


def to_metres(values: np.ndarray, scale: float, invalid: Collection[float]) -> np.ndarray:
    """float32 from a map. Whole numbers are over `scale`. Invalid, NaN and negative values become 0."""
    with np.errstate(over="ignore"):
        depth_m = values.astype(np.float32, order="C")
    if values.dtype.kind != "u":
        depth_m = np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, np.float32(0))
    largest = depth_m.max()
    for code in (np.float32(code) for code in invalid if np.float32(code) <= largest):
        depth_m[depth_m == code] = 0
    if values.dtype.kind != "f":
        depth_m /= np.float32(scale)
    return depth_m
