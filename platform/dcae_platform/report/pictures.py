"""Pictures of one frame. Their scales are fixed, so that any two trials can be compared by eye."""

import re
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from dcae_core.data.source import ALL, FrameSource
from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location

if TYPE_CHECKING:
    from dcae_core.batch import Prediction


def ranges_m(*, indoor: bool) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ends of the colour scales of depth and of error."""
    return ((0.7, 10.0), (0.01, 2.0)) if indoor else ((3.0, 80.0), (0.05, 10.0))


def write_pictures(
    folder: Location, frames: FrameSource, index: int, prediction: "Prediction", *, indoor: bool
) -> None:
    depth_range_m, error_range_m = ranges_m(indoor=indoor)
    sparse_m, truth_m = frames.sparse_m(index, ALL, ALL), frames.truth_m(index, ALL, ALL)
    depth_m = prediction.depth_m[0, 0].cpu().numpy()
    error_m = np.where(truth_m > 0, np.abs(depth_m - truth_m) + 1e-6, 0)
    pictures = {
        "input": coloured_depth(thickened(sparse_m), depth_range_m),
        "truth": coloured_depth(thickened(truth_m), depth_range_m),
        "prediction": coloured_depth(depth_m, depth_range_m),
        "error": _coloured(thickened(error_m), error_range_m, cv2.COLORMAP_PLASMA),
    }
    confidence = {} if prediction.confidence is None else {"confidence": prediction.confidence}
    for name, maps in {**confidence, **prediction.maps}.items():
        if re.fullmatch(r"[^\W_]\w*", name) and name not in pictures and maps.dim() == 4:
            first = np.nan_to_num(maps[0, 0].float().cpu().numpy())
            pictures[name] = (255 * _position(first, *np.quantile(first, [0.01, 0.99]))).astype(np.uint8)
    for name, pixels in pictures.items():
        with atomic_path(folder / f"{name}.jpg") as scratch:
            Image.fromarray(pixels).save(scratch, "JPEG", quality=85)


def thickened(values: np.ndarray) -> np.ndarray:
    """Lone pixels vanish when a page scales the picture down."""
    return np.where(values > 0, values, cv2.dilate(values, np.ones((2, 2), np.uint8)))


def _position(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.clip((values - low) / max(high - low, 1e-12), 0, 1)


def coloured_depth(depth_m: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return _coloured(depth_m, limits, cv2.COLORMAP_TURBO)


def _coloured(values: np.ndarray, limits: tuple[float, float], colour_map: int) -> np.ndarray:
    """On a logarithmic scale, and black where there is no value."""
    levels = 255 * _position(np.log(np.maximum(values, 1e-6)), *np.log(limits))
    return cv2.applyColorMap(levels.astype(np.uint8), colour_map)[..., ::-1] * (values > 0)[..., None]
