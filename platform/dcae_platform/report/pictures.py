"""Pictures of one frame. Their scales are fixed, so that any two trials can be compared by eye."""

import io
import re
from contextlib import suppress
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from dcae_core.data.source import ALL, FrameSource
from dcae_platform.records.trial import TrialFolder
from dcae_storage import atomic
from dcae_storage.bucket import Location, children
from dcae_storage.errors import DataError

if TYPE_CHECKING:
    from dcae_core.batch import Prediction
    from dcae_core.config import RunConfig
    from dcae_platform.data.dataset import Data

GIVEN, PREDICTED = ("camera", "input", "truth"), ("prediction", "error")  # Any other is a method's own map.
_SUFFIX = ".jpg"
_ERROR_WINDOW = (5, 5)


def ranges_m(*, indoor: bool) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ends of the colour scales of depth and of error."""
    return ((0.7, 10.0), (0.01, 2.0)) if indoor else ((3.0, 80.0), (0.05, 10.0))


def frame_folder(trial: TrialFolder, index: int) -> Location:
    """That of the scored frame with this index."""
    return trial.pictures / str(index) if index else trial.pictures


def is_pictured(trial: TrialFolder, index: int) -> bool:
    return (frame_folder(trial, index) / f"prediction{_SUFFIX}").exists()


def picture_files(trial: TrialFolder, index: int) -> dict[str, Location]:
    paths = (path for path in children(frame_folder(trial, index)) if path.suffix == _SUFFIX)
    return {path.name.removesuffix(_SUFFIX): path for path in paths if not path.name.startswith(".")}


class Painter:
    """Draws the frames that a config is scored on, with the camera's image even if it reads none."""

    def __init__(self, data: Data, config: RunConfig) -> None:
        self._frames: FrameSource = data.validation(config, build_cache=False, image="rgb")
        self._given: dict[int, tuple[dict[str, bytes], np.ndarray]] = {}

    def draw(self, trial: TrialFolder, index: int, prediction: Prediction, *, indoor: bool) -> None:
        depth_range_m, error_range_m = ranges_m(indoor=indoor)
        if index not in self._given:
            self._given[index] = self._draw_given(index, depth_range_m)
        (given, truth_m), depth_m = self._given[index], prediction.depth_m[0, 0].cpu().numpy()
        error_m = np.where(truth_m > 0, np.abs(depth_m - truth_m) + 1e-6, 0)
        pictures = given | _own_maps(prediction)
        pictures["error"] = _jpeg(_coloured(_closed(error_m), error_range_m, cv2.COLORMAP_PLASMA))
        pictures["prediction"] = _jpeg(coloured_depth(depth_m, depth_range_m))  # Last, for `is_pictured`
        for name, content in pictures.items():
            atomic.write(frame_folder(trial, index) / f"{name}{_SUFFIX}", content)

    def _draw_given(self, index: int, range_m: tuple[float, float]) -> tuple[dict[str, bytes], np.ndarray]:
        sparse_m, truth_m = self._frames.sparse_m(index, ALL, ALL), self._frames.truth_m(index, ALL, ALL)
        pictures = {
            "input": _jpeg(coloured_depth(thickened(sparse_m), range_m)),
            "truth": _jpeg(coloured_depth(thickened(truth_m), range_m)),
        }
        with suppress(DataError):  # An image that no method reads must not fail a trial.
            if (camera := self._frames.image(index, ALL, ALL)) is not None:
                pictures["camera"] = _jpeg(camera)
        return pictures, truth_m


def _own_maps(prediction: Prediction) -> dict[str, bytes]:
    confidence = {} if prediction.confidence is None else {"confidence": prediction.confidence}
    pictures = {}
    for name, maps in {**confidence, **prediction.maps}.items():
        if re.fullmatch(r"[^\W_]\w*", name) and name not in (*GIVEN, *PREDICTED) and maps.dim() == 4:
            first = np.nan_to_num(maps[0, 0].float().cpu().numpy())
            levels = 255 * _position(first, *np.quantile(first, [0.01, 0.99]))
            pictures[name] = _jpeg(levels.astype(np.uint8))
    return pictures


def _jpeg(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=75, optimize=True)
    return buffer.getvalue()


def _closed(error_m: np.ndarray) -> np.ndarray:
    """Gaps take the geometric mean of the errors around them. Dots are harder to read, and larger as JPEG."""
    known = (error_m > 0).astype(np.float32)
    logs = np.log(np.maximum(error_m, 1e-3), dtype=np.float32) * known
    sums, counts = (cv2.boxFilter(each, -1, _ERROR_WINDOW, normalize=False) for each in (logs, known))
    return np.where(error_m > 0, error_m, np.exp(sums / np.maximum(counts, 1)) * (counts > 0.5))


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
