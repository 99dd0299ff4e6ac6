"""IP-Basic (Ku, Harakeh and Waslander, 2018): depth completion by morphology, with no learning.

It works on `limit - depth`, so that a maximum filter prefers the nearer surface.
"""

from typing import ClassVar, Literal

import cv2
import numpy as np
from torch import Tensor

from dcae_core.methods.base import FrameByFrame, MethodConfig

_VALID = 0.1  # Of `limit - depth`
_LIMIT_M, _BEYOND = 100.0, 2
_DIAMOND = (np.abs(np.mgrid[-2:3, -2:3]).sum(0) <= 2).astype(np.uint8)


class IpBasicConfig(MethodConfig):
    """The defaults are the setting of the method's benchmark entry."""

    name: Literal["ip-basic"] = "ip-basic"
    learned: ClassVar[bool] = False
    form: Literal["fast", "multiscale"] = "fast"
    """Whether one dilation fills all depths, or near, middle and far points each get their own."""
    extrapolate: bool = True
    """Whether the highest depth of each column is carried up to the top of the frame."""
    blur: Literal["gaussian", "bilateral"] = "gaussian"
    """The last smoothing. The bilateral one keeps edges."""


class IpBasic(FrameByFrame):
    Config = IpBasicConfig
    config: IpBasicConfig

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        # A fixed limit would lose the returns beyond it.
        limit_m = max(_LIMIT_M, float(sparse_m.max()) + 1)
        near = np.where(sparse_m > 0, limit_m - sparse_m, 0)
        near = self._fast(near) if self.config.form == "fast" else self._multiscale(near, sparse_m)
        blurred = self._blurred(near)
        # The published Gaussian takes holes for depth at the limit, which is near the end of a street. Where
        # it invents depth far beyond every point, as around the holes in a room, holes are left out of it.
        if np.any((blurred > _VALID) & (limit_m - blurred > _BEYOND * sparse_m.max())):
            known = (near > _VALID).astype(np.float32)
            blurred = known * _gaussian(near * known) / np.maximum(_gaussian(known), 1e-6)
        return np.where(blurred > _VALID, limit_m - blurred, 0)

    def _blurred(self, near: np.ndarray) -> np.ndarray:
        if self.config.blur == "gaussian":
            return np.where(near > _VALID, _gaussian(near), near)
        if self.config.form == "fast":
            return cv2.bilateralFilter(near, 5, 1.5, 2.0)
        return np.where(near > _VALID, cv2.bilateralFilter(near, 5, 0.5, 2.0), near)

    def _fast(self, near: np.ndarray) -> np.ndarray:
        near = _fill_empty(_close(cv2.dilate(near, _DIAMOND)), 7)
        if self.config.extrapolate:
            near = _fill_empty(_extend_tops(near), 31)
        return cv2.medianBlur(near, 5)

    def _multiscale(self, points: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
        near = points
        for low_m, high_m, size in ((30, np.inf, 3), (15, 30, 5), (0, 15, 7)):
            cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (size, size))
            grown = cv2.dilate(np.where((depth_m > low_m) & (depth_m <= high_m), points, 0), cross)
            near = np.where(grown > _VALID, grown, near)
        near = _close(near)
        near = np.where(near > _VALID, cv2.medianBlur(near, 5), near)
        near = np.where(_below_tops(near), _fill_empty(near, 9), near)
        if self.config.extrapolate:
            near = _extend_tops(near)
        region = _below_tops(near)
        for _ in range(6):
            near = np.where(region, _fill_empty(near, 5), near)
        return np.where(region & (near > _VALID), cv2.medianBlur(near, 5), near)


def _gaussian(near: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(near, (5, 5), 0)


def _close(near: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(near, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))


def _fill_empty(near: np.ndarray, size: int) -> np.ndarray:
    return np.where(near > _VALID, near, cv2.dilate(near, np.ones((size, size), np.uint8)))


def _tops(near: np.ndarray) -> np.ndarray:
    """The first valid row of each column; 0 for an empty one."""
    return np.argmax(near > _VALID, axis=0)


def _below_tops(near: np.ndarray) -> np.ndarray:
    return np.arange(len(near))[:, None] >= _tops(near)


def _extend_tops(near: np.ndarray) -> np.ndarray:
    return np.where(_below_tops(near), near, near[_tops(near), np.arange(near.shape[1])])
