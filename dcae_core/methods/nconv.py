"""Unguided normalised convolutions (Eldesokey, Felsberg and Khan, 2018): depth travels with a confidence."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers.resnet import crop_like
from dcae_core.methods.base import Method, MethodConfig

_WIDTH, _EPOCHS = 2, 3
SOFTPLUS_BETA = 10
_NO_CONFIDENCE = 1e-10  # The authors' 1e-20 lets gradients overflow.

Signal = tuple[Tensor, Tensor]  # Depth and confidence, (B, C, H, W) each


class NconvConfig(MethodConfig):
    name: Literal["nconv"] = "nconv"
    confidence_loss: bool = True
    """Whether the authors' loss on the confidence is added."""


class _Normalised(nn.Module):
    """y = W * (c x) / (W * c) + b and c' = W * c / sum of W, where W = softplus(weight) is positive."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        profile = torch.tensor(
            [(size / 2) ** n * math.exp(-size / 2) / math.factorial(n) for n in range(size)]
        )
        self.weight = nn.Parameter(profile[:, None] * profile + torch.rand(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.full((outputs, 1, 1), 0.01))

    def forward(self, signal: Signal) -> Signal:
        (depth_m, confidence), weight = signal, F.softplus(self.weight, beta=SOFTPLUS_BETA)
        weight = weight / weight.sum((1, 2, 3), keepdim=True)
        both = torch.cat([depth_m * confidence, confidence])
        sums, confidence = F.conv2d(both, weight, padding=weight.shape[2] // 2).contiguous().chunk(2)
        return sums / confidence.clamp_min(_NO_CONFIDENCE) + self.bias, confidence


class Nconv(Method):
    """Four scales that share two layers. A pixel that no confidence reaches stays empty."""

    Config = NconvConfig
    config: NconvConfig

    def __init__(self, config: NconvConfig) -> None:
        super().__init__(config)
        self.first = _Normalised(1, _WIDTH, 5)
        self.second, self.third = _Normalised(_WIDTH, _WIDTH, 5), _Normalised(_WIDTH, _WIDTH, 5)
        self.fusions = nn.ModuleList(_Normalised(2 * _WIDTH, _WIDTH, 3) for _ in range(3))
        self.last = _Normalised(_WIDTH, 1, 1)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        with torch.autocast(sparse_m.device.type, enabled=False):  # Every channel is a depth.
            scales = [self.third(self.second(self.first((sparse_m, (sparse_m > 0).float()))))]
            scales.append(self.third(self.second(_halved(scales[-1]))))
            scales.append(self.second(_halved(scales[-1])))
            signal = self.second(_halved(scales[-1]))
            for fusion, finer in zip(self.fusions, reversed(scales), strict=True):
                doubled = (crop_like(F.interpolate(maps, scale_factor=2), finer[0]) for maps in signal)
                signal = fusion(tuple(torch.cat(pair, dim=1) for pair in zip(finer, doubled, strict=True)))
            depth_m, confidence = self.last(signal)
        depth_m = depth_m * (confidence > 100 * _NO_CONFIDENCE)
        return Prediction(depth_m if self.training else depth_m.clamp_min(0), confidence=confidence)

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """-c (1 - E) / epoch, with E the smooth L1 error. A run counts as the authors' three epochs."""
        if not self.config.confidence_loss or prediction.confidence is None:
            return {}
        error = F.smooth_l1_loss(prediction.depth_m, batch.target_m, reduction="none")
        epoch = 1 + (_EPOCHS * batch.progress).floor()
        return {"confidence": batch.mean_on_target(prediction.confidence * (error - 1)) / epoch}


def _halved(signal: Signal) -> Signal:
    """Each 2x2 cell keeps its most confident depth."""
    depth_m, confidence = signal
    confidence, places = F.max_pool2d(confidence, 2, ceil_mode=True, return_indices=True)
    return depth_m.flatten(2).gather(2, places.flatten(2)).view_as(places), confidence / 4
