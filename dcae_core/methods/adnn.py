"""ADNN (Chodosh, Wang and Lucey, 2018): layers of convolutional sparse coding, solved by unrolled ADMM."""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers.resnet import crop_like
from dcae_core.layers.windows import maxima
from dcae_core.methods.base import Method, MethodConfig

_SIZES, _WIDTHS = (11, 5, 3), (8, 16, 32)


class AdnnConfig(MethodConfig):
    name: Literal["adnn"] = "adnn"
    iterations: int = Field(10, ge=1, le=100)
    """The number of ADMM iterations, which share their weights."""
    variation_weight: float = Field(0.1, ge=0)
    """The weight of the depth's summed first differences, beside half of the summed squared error."""


class _Dictionary(nn.Module):
    """Atoms at every second pixel. They start as smooth bumps, each for one of the channels above."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        bump = (-((torch.arange(size) - size // 2) / (0.28 * size)).square() / 2).exp()
        bump = 2 * bump.outer(bump) / bump.sum() ** 2 * (inputs / outputs) ** 0.5
        atoms = 0.1 * bump.max() / inputs**0.5 * torch.randn(outputs, inputs, size, size)
        atoms[range(outputs), torch.arange(outputs) % inputs] += bump
        self.atoms, self.threshold = nn.Parameter(atoms), nn.Parameter(torch.zeros(()))
        self._padding = size // 2

    def analyse(self, maps: Tensor) -> Tensor:
        return F.conv2d(maps, self.atoms, None, 2, self._padding)

    def synthesise(self, code: Tensor, like: Tensor) -> Tensor:
        return crop_like(F.conv_transpose2d(code, self.atoms, None, 2, self._padding, 1), like)


class Adnn(Method):
    Config = AdnnConfig
    config: AdnnConfig

    def __init__(self, config: AdnnConfig) -> None:
        super().__init__(config)
        self._layers = [
            _Dictionary(*widths, size) for widths, size in zip(pairwise([1, *_WIDTHS]), _SIZES, strict=True)
        ]
        self.dictionaries = nn.ModuleList(self._layers)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        with torch.autocast(sparse_m.device.type, enabled=False):
            codes = self._codes(sparse_m)
            depth_m = codes.pop()
            for layer, like in zip(reversed(self._layers), reversed(codes), strict=True):
                depth_m = layer.synthesise(depth_m, like)
        return Prediction(depth_m if self.training else depth_m.clamp_min(0))

    def _codes(self, sparse_m: Tensor) -> list[Tensor]:
        """The input, and then each layer's code."""
        masks, codes = [sparse_m.sign()], [sparse_m]
        for size in _SIZES[:-1]:
            masks.append(maxima(masks[-1], [size])[..., ::2, ::2])
        # The first step is divided by the share of each window that is measured, or ten would get nowhere.
        first = self._layers[0]
        shares = F.conv2d(masks[0], first.atoms.detach().abs().mean(0, keepdim=True), None, 2, _SIZES[0] // 2)
        gains: list[Tensor | int] = [
            first.atoms.detach().abs().sum() / _WIDTHS[0] / shares.clamp_min(1e-3),
            1,
            1,
        ]
        for layer, gain in zip(self._layers, gains, strict=True):
            codes.append((gain * layer.analyse(codes[-1]) - layer.threshold).relu())
        free, duals = codes[1:], [torch.zeros_like(each) for each in codes[1:]]
        for _ in range(self.config.iterations):
            for at, layer in enumerate(self._layers):
                start = codes[at + 1] - duals[at]
                residual = masks[at] * (codes[at] - layer.synthesise(start, codes[at]))
                free[at] = start + gains[at] / 2 * layer.analyse(residual)
                wanted = free[at] + duals[at]
                if at + 1 < len(self._layers):
                    wanted = (wanted + self._layers[at + 1].synthesise(free[at + 1], wanted)) / 2
                codes[at + 1] = (wanted - layer.threshold).relu()
                duals[at] = duals[at] + free[at] - codes[at + 1]
        return codes

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """Over the number of target points, as the depth loss is."""
        variation_m = sum(prediction.depth_m.diff(dim=axis).abs().sum((1, 2, 3)) for axis in (2, 3))
        points = (batch.target_m > 0).sum((1, 2, 3))
        return {
            "variation": self.config.variation_weight
            * (variation_m * points.sign() / points.clamp_min(1)).mean()
        }
