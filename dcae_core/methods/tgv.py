"""Image-guided total generalised variation (Ferstl and others, 2013). It learns nothing.

It minimises a1 |T (grad u - v)| + a0 |grad v| + lambda / 2 (u - d)^2 over the depth u and a field v. The last
term holds on the points d alone, and T lets the depth jump across the image's edges.
"""

from typing import ClassVar, Literal

import cv2
import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dcae_core.layers.fill import pyramid_fill
from dcae_core.methods.base import FrameByFrame, ImageKind, MethodConfig

_STEP_RATIO = 0.01  # Of primal steps to dual ones: depth in 0-1 changes little, while a dual must reach 1.


class TgvConfig(MethodConfig):
    name: Literal["tgv"] = "tgv"
    learned: ClassVar[bool] = False
    first_order: float = Field(1.2 / 600, gt=0)
    """The paper's alpha 1, on the depth's departure from a slope."""
    second_order: float = Field(17 / 600, gt=0)
    """The paper's alpha 0, on the slope's changes."""
    data_weight: float = Field(40, gt=0)
    """The paper's lambda, for depth scaled to 0-1."""
    edge_weight: float = Field(10, ge=0)
    """The paper's beta: how much an edge of the image frees the depth."""
    edge_power: float = Field(0.75, gt=0)
    """The paper's gamma: the power of the image's gradient."""
    iterations: int = Field(200, ge=0, le=100_000)
    """The number of primal-dual steps."""

    @property
    def inference_image(self) -> ImageKind:
        return "grey"


class Tgv(FrameByFrame):
    Config = TgvConfig
    config: TgvConfig

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        if image is None:
            raise ValueError("tgv needs the grey image")
        depth_m = pyramid_fill(torch.from_numpy(sparse_m)[None, None])[0, 0].numpy()
        if not (known := sparse_m > 0).any():
            return depth_m
        top = int(known.any(axis=1).argmax())  # The rows above the points keep the fill.
        low_m, span_m = sparse_m[known].min(), max(np.ptp(sparse_m[known]), np.float32(1e-6))
        scaled = self._solve(
            (depth_m[top:] - low_m) / span_m, known[top:], self._tensor(image[0].numpy())[:, top:]
        )
        depth_m[top:] = low_m + span_m * scaled.clip(0, 1)
        return depth_m

    def _tensor(self, grey: np.ndarray) -> np.ndarray:
        """The entries xx, xy and yy of exp(-beta |g|^gamma) n n' + m m', with n along the gradient g."""
        gradient = _gradient(cv2.GaussianBlur(grey.astype(np.float32) / 255, (3, 3), 0.5))
        length = np.hypot(*gradient)
        (x, y), loss = (
            gradient / np.maximum(length, 1e-8),
            1 - np.exp(-self.config.edge_weight * length**self.config.edge_power),
        )
        return np.stack([1 - loss * x * x, -loss * x * y, 1 - loss * y * y])

    def _solve(self, start: np.ndarray, known: np.ndarray, tensor: np.ndarray) -> np.ndarray:
        """Chambolle and Pock's method, with a step for each variable from its operator's norm."""
        config = self.config
        ratio, step = config.second_order / config.first_order, _STEP_RATIO / 5
        pull = (known * step * config.data_weight / config.first_order).astype(np.float32)
        u, v = start, np.zeros((2, *start.shape), np.float32)
        p, q, u_ahead, v_ahead = np.zeros_like(v), np.zeros((2, *v.shape), np.float32), u, v

        def through(field: np.ndarray) -> np.ndarray:
            return tensor[:2] * field[0] + tensor[1:] * field[1]

        for _ in range(config.iterations):
            p += through(_gradient(u_ahead) - v_ahead) / (4 * _STEP_RATIO)
            p /= np.maximum(np.sqrt(np.einsum("khw,khw->hw", p, p)), 1)
            q += _gradient(v_ahead) / (2 * _STEP_RATIO)
            q /= np.maximum(np.sqrt(np.einsum("jkhw,jkhw->hw", q, q)) / ratio, 1)
            flow = through(p)
            new_u = (u + step * _divergence(flow) + pull * start) / (1 + pull)
            new_v = v + step * (flow + _divergence(q))
            u, v, u_ahead, v_ahead = new_u, new_v, 2 * new_u - u, 2 * new_v - v
        return u


def _gradient(maps: np.ndarray) -> np.ndarray:
    """Forward differences across and down, on a new first axis."""
    result = np.zeros((2, *maps.shape), np.float32)
    np.subtract(maps[..., 1:], maps[..., :-1], out=result[0, ..., :-1])
    np.subtract(maps[..., 1:, :], maps[..., :-1, :], out=result[1, ..., :-1, :])
    return result


def _divergence(field: np.ndarray) -> np.ndarray:
    """The negative adjoint of `_gradient`."""
    across, down, result = field[0, ..., :-1], field[1, ..., :-1, :], np.zeros_like(field[0])
    result[..., :-1] += across
    result[..., 1:] -= across
    result[..., :-1, :] += down
    result[..., 1:, :] -= down
    return result
