"""Depth PNGs and camera images, to arrays and back."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError

KITTI_SCALE = 256.0
MAX_PIXELS = 50_000_000
_MARK = ("Software", "dcae predict")
Mode = Literal["L", "RGB"]


@contextmanager
def _opened(path: Location, content: bytes | None) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(path.read_bytes() if content is None else content)) as image:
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


def read_size(path: Location, *, depth: bool, content: bytes | None = None) -> tuple[int, int]:
    """Height and width, from the header alone. A depth map must declare 16 bits there."""
    with _opened(path, content) as image:
        if depth:
            _require_depth(image, path)
        return image.height, image.width


def read_codes(path: Location, content: bytes | None = None) -> np.ndarray:
    """The stored values of a depth PNG: uint16 (H, W), 0 where missing."""
    with _opened(path, content) as image:
        _require_depth(image, path)
        return np.asarray(image)


def to_metres(codes: np.ndarray, scale: float) -> np.ndarray:
    return codes / np.float32(scale)


def read_depth_m(path: Location, scale: float = KITTI_SCALE) -> np.ndarray:
    """float32 (H, W) in metres, where the file holds `metres * scale`."""
    return to_metres(read_codes(path), scale)


def to_codes(depth_m: np.ndarray, scale: float) -> np.ndarray:
    """NaN, infinite and negative depths become missing; far ones saturate."""
    valid = np.isfinite(depth_m) & (depth_m > 0)
    codes = np.clip(np.rint(np.where(valid, depth_m, 0).astype(np.float64) * scale), 1, 65535)
    return (codes * valid).astype(np.uint16)


def is_depth(path: Location) -> bool:
    with _opened(path, None) as image:
        return image.mode == "I;16"


def prediction_png(depth_m: np.ndarray, scale: float) -> bytes:
    """With a mark, by which a later prediction knows that it may replace this file."""
    mark, content = PngInfo(), io.BytesIO()
    mark.add_text(*_MARK)
    Image.fromarray(to_codes(depth_m, scale)).save(content, "PNG", compress_level=1, pnginfo=mark)
    return content.getvalue()


def is_prediction(path: Location) -> bool:
    with suppress(DataError), _opened(path, None) as image:
        return _MARK in image.info.items()
    return False


def write_depth(path: Path, depth_m: np.ndarray, scale: float = KITTI_SCALE) -> None:
    """Write a 16-bit PNG."""
    Image.fromarray(to_codes(depth_m, scale)).save(path, format="PNG", compress_level=1)


def read_image(path: Location, mode: Mode, content: bytes | None = None) -> np.ndarray:
    """uint8 (H, W, C): Pillow's luma for "L", three colours for "RGB"."""
    with _opened(path, content) as image:
        if image.mode.startswith(("I", "F")):
            raise DataError(f"{path} has more than 8 bits a channel. Save camera images as 8-bit.")
        return np.atleast_3d(np.asarray(image.convert(mode)))
