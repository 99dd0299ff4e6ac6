"""A depth map from any of the files that hold one: a 16-bit PNG, a NumPy array or a scan."""

import io

import numpy as np

from dcae_storage import codec, scans
from dcae_storage.bucket import Location, local_copy
from dcae_storage.errors import DataError

SUFFIXES = (".png", ".npy", ".bin")
_MAX_BYTES = {".bin": scans.MAX_POINTS * scans.POINT_BYTES, ".npy": 8 * codec.MAX_PIXELS + 4096}


def read_m(path: Location, scale: float, view: scans.View | None, content: bytes | None = None) -> np.ndarray:
    """float32 (H, W) metres, 0 where missing. Whole numbers are over `scale`. Only a scan needs a view."""
    content = read_content(path) if content is None else content
    if view:
        return scans.project(path, content, view)
    if path.suffix.lower() != ".npy":
        return codec.to_metres(codec.read_codes(path, content), scale)
    try:
        values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise DataError(f"{path} is not a whole array of numbers. Save it with numpy.save.") from error
    return to_metres(values, scale, str(path))


def read_content(path: Location) -> bytes:
    with local_copy(path) as file:
        if file.stat().st_size > _MAX_BYTES.get(path.suffix.lower(), _MAX_BYTES[".npy"]):
            limits = f"{codec.MAX_PIXELS:,} pixels or {scans.MAX_POINTS:,} points"
            raise DataError(f"{path} is too large for a frame. The limit is {limits}.")
        return file.read_bytes()


def to_metres(values: np.ndarray, scale: float | None, what: str) -> np.ndarray:
    """From an array as users have it. NaN, infinite and negative values become missing."""
    shape = values.shape
    values = values.squeeze() if values.ndim > 2 else values
    if values.ndim != 2 or not values.size or (values.shape[1] in (3, 4) and len(values) > 100):
        raise DataError(
            f"{what} has the shape {shape}, and a depth map has (height, width). "
            "For a point cloud, save float32 x, y, z and reflectance as a .bin scan."
        )
    if values.size > codec.MAX_PIXELS:
        raise DataError(f"{what} has over {codec.MAX_PIXELS:,} pixels, which is the limit. Resize it.")
    if values.dtype.kind in "iu" and values.dtype.itemsize > 1 and scale:
        values = values / np.float32(scale)
    elif values.dtype.kind != "f":
        raise DataError(f"{what} holds {values.dtype}. Give metres as floating-point numbers.")
    with np.errstate(over="ignore"):
        depth_m = values.astype(np.float32, order="C")
    return np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, np.float32(0))
