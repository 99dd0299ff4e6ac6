"""After Depth Coefficients (Imran, Long, Liu and Morris, 2019): depth as a distribution over bins.

Three neighbouring bins hold a depth exactly, and two surfaces stay apart where a regression would mix them.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers.fill import pyramid_fill
from dcae_core.layers.regressor import Regressor
from dcae_core.layers.resnet import Depth
from dcae_core.layers.unet import upsample
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig

_CELL = 4  # Of the shortcut's histogram, in pixels


class DepthCoeffConfig(NarrowableConfig):
    name: Literal["depth-coeff"] = "depth-coeff"
    reconstruction: ClassVar[bool] = True
    resnet: Depth = 18
    """The depth of the ResNet encoder."""
    bins: int = Field(80, ge=2, le=256)
    """The number of bins, without the one at each end."""
    bin_m: float = Field(1, gt=0)
    """The width of a bin. It predicts from 0.5 bins to `bins` + 0.5."""
    decoding: Literal["peak", "mean"] = "peak"
    """Whether the depth is the mean of the three coefficients at the peak, or of all."""
    shortcut: bool = False
    """Whether the network only corrects the histogram of the points nearby, for a short run."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"


def coefficients(depth: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The three bins of a depth (B, 1, H, W) in bins, and their coefficients, which are 0 if it is."""
    inside = depth.clamp(0.5, bins + 0.5)
    nearest = inside.round().clamp(1, bins)
    offset, steps = inside - nearest, torch.arange(-1, 2, device=depth.device)[:, None, None]
    return nearest.long() + steps, (0.5 - 0.25 * steps.abs() + steps * offset / 2) * depth.sign()


class DepthCoeff(Method):
    Config = DepthCoeffConfig
    config: DepthCoeffConfig

    def __init__(self, config: DepthCoeffConfig) -> None:
        super().__init__(config)
        self.network = Regressor(
            config.bins + 2 + 3, config.bins + 2, config.channels(64), config.resnet, size=3
        )

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        if image is None:
            raise ValueError("depth-coeff needs the RGB image")
        encoded = self._encoded(sparse_m)
        logits = self.network(torch.cat([encoded, image / 255 - 0.5], dim=1))
        if self.config.shortcut:
            filled = self._encoded(pyramid_fill(sparse_m)[..., ::_CELL, ::_CELL])
            counts = F.avg_pool2d(encoded, _CELL, ceil_mode=True) * _CELL**2 + 0.1 * filled + 1e-4
            logits = logits + upsample(counts, _CELL, sparse_m.shape[2:]).log()
        places = torch.arange(self.config.bins + 2, device=logits.device)[:, None, None]
        chosen = logits
        if self.config.decoding == "peak":
            peak = logits[:, 1:-1].argmax(1, keepdim=True) + 1
            places = peak + torch.arange(-1, 2, device=logits.device)[:, None, None]
            chosen = logits.gather(1, places)
        depth_m = self.config.bin_m * (chosen.softmax(1) * places).sum(1, keepdim=True)
        return Prediction(depth_m, maps={"_logits": logits})

    def _encoded(self, depth_m: Tensor) -> Tensor:
        places, values = (
            each.permute(0, 2, 3, 1) for each in coefficients(depth_m / self.config.bin_m, self.config.bins)
        )
        return (
            values.new_zeros(*values.shape[:3], self.config.bins + 2)
            .scatter(3, places, values)
            .permute(0, 3, 1, 2)
        )

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        places, values = coefficients(batch.target_m / self.config.bin_m, self.config.bins)
        logs = prediction.maps["_logits"].permute(0, 2, 3, 1).log_softmax(3).permute(0, 3, 1, 2)
        return {"cross_entropy": batch.mean_on_target(-logs.gather(1, places) * values)}
