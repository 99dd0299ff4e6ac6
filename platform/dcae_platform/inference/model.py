"""A model to call on arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from dcae_core import hardware, methods
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.evaluator import Completed, complete
from dcae_core.evidence import only_known
from dcae_core.methods.base import Method
from dcae_storage.errors import DataError
from dcae_storage.formats import depth_maps
from dcae_storage.layouts import Layout

MAX_PIXELS = 10_000_000


@dataclass(frozen=True)
class Model:
    config: RunConfig
    method: Method
    notes: dict[str, Any]  # What it was trained on
    device: torch.device

    @classmethod
    def of(cls, source: Checkpoint | RunConfig) -> Model:
        """From a checkpoint, or the config of a method that learns nothing. On the GPU if there is one."""
        device = hardware.device(gpu=None)
        if isinstance(source, RunConfig):
            return cls(source, hardware.to_device(methods.build(source.method), device), {}, device)
        return cls(source.config, hardware.to_device(source.method(), device), source.notes, device)

    def __call__(
        self,
        sparse_m: np.ndarray,
        image: np.ndarray | None = None,
        intrinsics: Sequence[float] | None = None,
        *,
        dense: bool = False,
    ) -> np.ndarray:
        """Completed float32 (H, W) metres from sparse ones, in which 0, NaN and negative values are missing.

        Where the points give no evidence, as in the sky, the result is 0, unless `dense` asks for a guess.
        Only some methods read `image`, which is uint8: grey, RGB or RGBA, with its channels last. Likewise
        `intrinsics`, which is fx, fy, cx and cy.
        """
        return self.predict(sparse_m, image, intrinsics, dense=dense).depth_m

    def predict(
        self,
        sparse_m: np.ndarray,
        image: np.ndarray | None = None,
        intrinsics: Sequence[float] | None = None,
        *,
        dense: bool = False,
    ) -> Completed:
        """The same depth, with the confidence if the method gives one."""
        values = depth_maps.as_map(np.asarray(sparse_m), "The input")
        if values.dtype.kind != "f":
            raise DataError(f"The input holds {values.dtype}. Give metres as floating-point numbers.")
        sparse_m = depth_maps.to_metres(values, 1, Layout.invalid_codes)
        if sparse_m.size > MAX_PIXELS:
            raise UsageError(f"The input has over {MAX_PIXELS:,} pixels, which is the limit. Resize it.")
        pixels, camera = self._pixels(image, sparse_m.shape), self._camera(intrinsics)
        prediction = complete(self.method, sparse_m, pixels, self.device, camera)
        if self.config.method.reads_points and not dense:
            prediction = only_known(prediction, torch.from_numpy(sparse_m)[None, None].to(self.device))
        completed = Completed.of(prediction)
        if not completed.is_finite:
            raise UsageError(
                "The prediction is not finite. Check the input's unit, or train the model again."
            )
        return completed

    def gives_confidence(self) -> bool:
        """Only its output tells."""
        size = (64, 64)
        trial = self.predict(np.full(size, 10.0), np.zeros(size, np.uint8), (*size, *size))
        return trial.confidence is not None

    def _camera(self, intrinsics: Sequence[float] | None) -> np.ndarray | None:
        if not self.config.method.needs_intrinsics:
            return None
        camera = np.asarray([] if intrinsics is None else intrinsics, float)
        if camera.shape != (4,) or not (np.isfinite(camera).all() and (camera[:2] > 0).all()):
            raise UsageError(f"This model needs the intrinsics, as (fx, fy, cx, cy), and got {intrinsics}.")
        return camera

    def _pixels(self, image: np.ndarray | None, size: tuple[int, ...]) -> np.ndarray | None:
        if not (kind := self.config.method.inference_image):
            return None
        pixels = np.zeros(0) if image is None else np.atleast_3d(image)
        if pixels.dtype != np.uint8 or pixels.shape[:2] != size or pixels.shape[2:] not in ((1,), (3,), (4,)):
            got = "none" if image is None else f"{pixels.dtype} {np.shape(image)}"
            raise UsageError(f"This model needs the camera image, as uint8 {(*size, 3)}, and got {got}.")
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return np.atleast_3d(np.asarray(picture.convert("L" if kind == "grey" else "RGB")))
