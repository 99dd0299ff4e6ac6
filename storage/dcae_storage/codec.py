"""Depth PNGs and camera images, to arrays and back."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError

KITTI_SCALE = 256.0
MAX_PIXELS = 50_000_000
LARGEST_CODE = 65535
Mode = Literal["L", "RGB"]


@contextmanager
def opened(path: Location, content: bytes | None = None) -> Iterator[Image.Image]:
    """With its header read, and its pixels not yet."""
    try:
        if content is None and isinstance(path, Path):
            source: Path | io.BytesIO = path
        else:
            source = io.BytesIO(path.read_bytes() if content is None else content)
        with Image.open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise DataError(
                    f"{path} is {image.width}x{image.height}; the limit is {MAX_PIXELS:,} pixels. Resize it."
                )
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise DataError(f"Cannot read {path} ({reason}). Unpack or download it again.") from error


def _require_depth(image: Image.Image, path: Location) -> None:
    if image.mode != "I;16":
        kind = "8-bit" if image.mode in ("L", "1") else f"colourised or multi-channel (mode {image.mode})"
        raise DataError(
            f"{path} is {kind}, so it is a picture of depth, not depth. "
            "Use the one-channel 16-bit PNG, where 0 means no measurement."
        )


def read_size(
    path: Location, *, depth: bool, content: bytes | None = None, like: tuple[int, int] | None = None
) -> tuple[int, int]:
    """Height and width, from the header alone. A depth map must declare 16 bits there."""
    with opened(path, content) as image:
        if depth:
            _require_depth(image, path)
        sideways = not depth and _orientation(image, like) > 4
        return image.size if sideways else (image.height, image.width)


def _orientation(image: Image.Image, like: tuple[int, int] | None) -> int:
    """EXIF's, by which viewers turn it. Not where the depth, of size `like`, shows that it was not turned."""
    tag = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
    if tag not in range(1, 9) or (tag > 4 and like == (image.height, image.width) != image.size):
        return 1
    return tag


def read_codes(path: Location, content: bytes | None = None) -> np.ndarray:
    """The stored values of a depth PNG: uint16 (H, W), 0 where missing."""
    with opened(path, content) as image:
        _require_depth(image, path)
        return np.asarray(image)


def read_depth_m(path: Location, scale: float = KITTI_SCALE) -> np.ndarray:
    """float32 (H, W) in metres, where the file holds `metres * scale`. Every code counts as depth."""
    return read_codes(path) / np.float32(scale)


def to_codes(depth_m: np.ndarray, scale: float) -> np.ndarray:
    """NaN, infinite and negative depths become missing; far ones saturate."""
    valid = np.isfinite(depth_m) & (depth_m > 0)
    codes = np.clip(np.rint(np.where(valid, depth_m, 0).astype(np.float64) * scale), 1, LARGEST_CODE)
    return (codes * valid).astype(np.uint16)


def is_picture(path: Location) -> bool:
    """Whether a PNG has 8 bits a channel, as a camera's has. One that cannot be read is named later."""
    with suppress(DataError), opened(path) as image:
        return not image.mode.startswith("I")
    return False


def write_depth(path: Path, depth_m: np.ndarray, scale: float = KITTI_SCALE) -> None:
    """Write a 16-bit PNG."""
    Image.fromarray(to_codes(depth_m, scale)).save(path, format="PNG", compress_level=1)


def read_image(
    path: Location, mode: Mode, content: bytes | None = None, like: tuple[int, int] | None = None
) -> np.ndarray:
    """uint8 (H, W, C), upright: Pillow's luma for "L", three colours for "RGB"."""
    with opened(path, content) as image:
        if image.mode.startswith(("I", "F")):
            raise DataError(f"{path} has more than 8 bits a channel. Save camera images as 8-bit.")
        upright = ImageOps.exif_transpose(image) if _orientation(image, like) > 1 else image
        return np.atleast_3d(np.asarray(upright.convert(mode)))
