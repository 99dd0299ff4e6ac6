"""dcae-plus: a network that weights fixed interpolations of the points, pixel by pixel."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Prediction
from dcae_core.layers import candidates, stems
from dcae_core.layers.unet import UNet, convolution, upsample
from dcae_core.methods.base import Method, MethodConfig
from dcae_core.methods.fill import FillConfig

_CONTEXT_STRIDE, _CONTEXT_WIDTHS = 4, (1, 1.5, 2)
_SMALL_DIFFERENCE = 0.03  # Of log depth. Larger ones reach the network on a log scale.
_DIFFERENCE_GAIN = 0.6
# The most that the correction moves log depth. Unbounded, it runs away in large holes.
_CORRECTION = 0.15


class PlusConfig(MethodConfig):
    name: Literal["dcae-plus"] = "dcae-plus"
    width: int = Field(32, ge=4, le=256)
    """The channels at full resolution."""
    directed_fills: bool = True
    """Whether it also weights the next points above, below, left and right."""
    context: bool = True
    """Whether a U-Net at 1/4 resolution informs the weights. Without it, a pixel sees its 3x3 window."""
    correction: bool = True
    """Whether a free term may move the depth by up to 16%."""

    @property
    def baselines(self) -> dict[str, MethodConfig]:
        return {"fill": FillConfig()}


class Plus(Method):
    """log depth = sum of softmax(w)_k * log fill_k + a bounded correction."""

    Config = PlusConfig
    config: PlusConfig

    def __init__(self, config: PlusConfig) -> None:
        super().__init__(config)
        width, directed = config.width, config.directed_fills
        self._fills = candidates.ROUND_FILLS + directed * candidates.DIRECTED_FILLS
        self.first = convolution(
            self._fills + candidates.ROUND_CUES + directed * candidates.DIRECTED_CUES, width
        )
        self.mix = convolution(width, width, size=1)
        self.head = nn.Conv2d(width, self._fills + config.correction, 1)
        with torch.no_grad():
            self.head.weight *= 0.1
            self.head.get_parameter("bias").zero_()
        widths = [round(width * share) for share in _CONTEXT_WIDTHS]
        self.context = UNet(width, width, widths) if config.context else None

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        found = candidates.candidates(sparse_m, directed=self.config.directed_fills)
        # Differences from the first fill are small, and so keep their precision in bf16.
        base, others = found.codes[:, :1], found.codes[:, 1:] - found.codes[:, :1]
        squashed = others.sign() * (1 + others.abs() / _SMALL_DIFFERENCE).log() * _DIFFERENCE_GAIN
        maps = torch.cat([base, squashed, found.cues], dim=1)
        maps = self.first(maps.contiguous(memory_format=torch.channels_last))
        if self.context:
            around = self.context(F.avg_pool2d(maps, _CONTEXT_STRIDE, ceil_mode=True)).output
            maps = maps + upsample(around.to(maps.dtype), _CONTEXT_STRIDE, sparse_m.shape[2:])
        outputs = self.head(self.mix(maps)).contiguous().float()
        code = base + (outputs[:, : self._fills].softmax(1)[:, 1:] * others).sum(1, keepdim=True)
        if self.config.correction:
            code = code + _CORRECTION * (outputs[:, self._fills :] / 2).tanh()
        return Prediction(stems.to_depth_m(code, sparse_m))
