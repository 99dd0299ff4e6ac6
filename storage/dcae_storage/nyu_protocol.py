"""NYU Depth v2 for depth completion: halved, cropped to 228x304, with 500 of its pixels as the input."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from PIL import Image

from dcae_storage import codec
from dcae_storage.bucket import Location
from dcae_storage.calibration import Intrinsics
from dcae_storage.errors import DataError

SCALE = 1000.0
POINTS = 500
STORED_SIZE, SIZE = (480, 640), (228, 304)
INTRINSICS = Intrinsics(259.429, 259.735, 154.791, 120.868)
_CROP = (slice(6, -6), slice(8, -8))


def read_size(path: Location, *, depth: bool, content: bytes) -> tuple[int, int]:
    """The size that a file has once it is read, if its header shows that it can be."""
    if _is_h5(path):
        with _opened(path, content):
            return SIZE
    height, width = codec.read_size(path, depth=depth, content=content)
    if (height, width) != STORED_SIZE:
        raise DataError(f"{path} is {width}x{height}, and NYUv2's frames are 640x480. Use them uncropped.")
    return SIZE


def read_codes(path: Location, content: bytes | None, scale: float) -> np.ndarray:
    """uint16 (228, 304). Each is one stored pixel's depth, since a mean would invent depths at edges."""
    if _is_h5(path):
        with _opened(path, content) as file:
            codes = codec.to_codes(file["depth"][()], scale)
    else:
        codes = codec.read_codes(path, content)
    return np.ascontiguousarray(codes[1::2, 1::2][_CROP])


def read_image(path: Location, mode: codec.Mode, content: bytes | None) -> np.ndarray:
    if _is_h5(path):
        with _opened(path, content) as file:
            pixels = file["rgb"][()].transpose(1, 2, 0)
    else:
        pixels = codec.read_image(path, "RGB", content)
    return np.atleast_3d(np.asarray(Image.fromarray(pixels).reduce(2).convert(mode))[_CROP])


def sampled(codes: np.ndarray) -> np.ndarray:
    """The input: 500 pixels, which the depth map itself seeds.

    So every model is tested on the same points, and no amount of training reveals more of a frame.
    """
    valid = np.flatnonzero(codes)
    kept = np.random.default_rng(zlib.crc32(codes.tobytes())).choice(
        valid, min(POINTS, len(valid)), replace=False
    )
    sparse = np.zeros_like(codes)
    sparse.flat[kept] = codes.flat[kept]
    return sparse


def _is_h5(path: Location) -> bool:
    return path.suffix.lower() == ".h5"


@contextmanager
def _opened(path: Location, content: bytes | None) -> Iterator[Any]:
    try:
        with h5py.File(io.BytesIO(path.read_bytes() if content is None else content), "r") as file:
            rgb, depth = file["rgb"], file["depth"]
            found = (rgb.shape, rgb.dtype, depth.shape, depth.dtype.kind)
            if found != ((3, *STORED_SIZE), np.uint8, STORED_SIZE, "f"):
                raise DataError(
                    f"{path} holds rgb as {rgb.dtype} {rgb.shape} and depth as {depth.dtype} {depth.shape}. "
                    "They must be uint8 (3, 480, 640) and float metres (480, 640)."
                )
            yield file
    except (OSError, KeyError, AttributeError) as error:
        raise DataError(
            f"{path} is not a whole h5 file with the keys rgb and depth. Unpack it again."
        ) from error
