"""Interpolation with nothing learned: the nearest point, and weighted means of the points around."""

import math
from typing import ClassVar, Literal

import cv2
import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dcae_core.methods.base import FrameByFrame, ImageKind, MethodConfig

_REACH = 4  # In bandwidths. Beyond that a pixel stays empty.


class NearestConfig(MethodConfig):
    name: Literal["nearest"] = "nearest"
    learned: ClassVar[bool] = False


class NadarayaWatsonConfig(MethodConfig):
    name: Literal["nadaraya-watson"] = "nadaraya-watson"
    learned: ClassVar[bool] = False
    bandwidth: float = Field(0.45, gt=0, le=8)
    """The kernel's width in mean spacings of the points, so that it suits any sensor."""


class BilateralConfig(MethodConfig):
    name: Literal["bilateral"] = "bilateral"
    learned: ClassVar[bool] = False
    bandwidth: float = Field(0.45, gt=0, le=8)
    """The kernel's width in mean spacings of the points, so that it suits any sensor."""
    colour_bandwidth: float = Field(80, gt=0)
    """The kernel's width in colour, as a distance in RGB from 0 to 255."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"


class Nearest(FrameByFrame):
    Config = NearestConfig

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        from scipy import ndimage  # Here, since every command would wait for it

        rows, columns = ndimage.distance_transform_edt(
            sparse_m == 0, return_distances=False, return_indices=True
        )
        return sparse_m[rows, columns]


class NadarayaWatson(FrameByFrame):
    """D(p) = sum of k(p - q) d(q) / sum of k(p - q) over the points q, with a Gaussian k."""

    Config = NadarayaWatsonConfig
    config: NadarayaWatsonConfig

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        sigma, reach = _kernel(sparse_m, self.config.bandwidth)
        sums, weights = (
            cv2.GaussianBlur(maps, (2 * reach + 1,) * 2, sigma, borderType=cv2.BORDER_CONSTANT)
            for maps in (sparse_m, (sparse_m > 0).astype(np.float32))
        )
        return _quotient(sums, weights)


class Bilateral(FrameByFrame):
    """Nadaraya-Watson, with k multiplied by a Gaussian of the distance between the colours at p and q."""

    Config = BilateralConfig
    config: BilateralConfig

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        if image is None:
            raise ValueError("bilateral needs the RGB image")
        sigma, reach = _kernel(sparse_m, self.config.bandwidth)
        # Each point adds to its window. That is 20 times less work than each pixel searching its own.
        padded_m = torch.from_numpy(np.pad(sparse_m, reach))
        colours = torch.nn.functional.pad(image.float(), (reach,) * 4).flatten(1).T.contiguous()
        places, steps = padded_m.flatten().nonzero(), torch.arange(-reach, reach + 1)
        depths_m, own = padded_m.flatten()[places], colours[places]
        sums, weights = torch.zeros(2, padded_m.numel())
        for row in range(-reach, reach + 1):
            reached = places + row * padded_m.shape[1] + steps
            unlike = (colours[reached] - own).square().sum(2) / self.config.colour_bandwidth**2
            # The floor lets a pixel that is like no point take its neighbours' depth all the same.
            weight = (-(unlike.clamp_max(40) + (row**2 + steps**2) / sigma**2) / 2).exp()
            sums.index_add_(0, reached.flatten(), (weight * depths_m).flatten())
            weights.index_add_(0, reached.flatten(), weight.flatten())
        return _quotient(sums.numpy(), weights.numpy()).reshape(padded_m.shape)[reach:-reach, reach:-reach]


def _kernel(sparse_m: np.ndarray, bandwidth: float) -> tuple[float, int]:
    """The Gaussian's width and reach in pixels, from the points' spacing over the rows that they span."""
    rows = np.flatnonzero(sparse_m.any(axis=1))
    spacing = (
        math.sqrt((np.ptp(rows) + 1) * sparse_m.shape[1] / np.count_nonzero(sparse_m)) if len(rows) else 1
    )
    return bandwidth * spacing, min(math.ceil(_REACH * bandwidth * spacing), max(sparse_m.shape))


def _quotient(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 1e-30)
