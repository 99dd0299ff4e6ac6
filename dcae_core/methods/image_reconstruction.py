"""After IR (Lu, Barnes, Anwar and Zheng, 2020): a second decoder learns to draw the image from sparse depth.

No layers were published, so this has only its idea and its size. It reads and writes depth as the
auto-encoder does, so that the two differ in how they use the image.
"""

from itertools import pairwise
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers import stems
from dcae_core.layers.guidance import TYPICAL_GREY
from dcae_core.layers.unet import convolution, upsample
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig

_WIDTHS = (96, 192, 384, 518)
_GREY_SPREAD = 64.0


class ImageReconstructionConfig(NarrowableConfig):
    name: Literal["ir"] = "ir"
    reconstruction: ClassVar[bool] = True
    image_weight: float = Field(1e-4, ge=0)
    """The weight of the drawn image's mean squared error, in grey levels of 0 to 255."""
    stride: Literal[1, 2, 4] = 4
    """The stride of the finest level."""
    typical_depth_m: float = Field(stems.TYPICAL_M, gt=0)
    """The centre of the network's log scale."""

    @property
    def training_image(self) -> ImageKind | None:
        return "grey" if self.image_weight else None


class _ManyKernels(nn.Module):
    """1x1, 3x3 and 5x5 convolutions side by side, and then a 3x3 one around a shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        shares = {1: outputs // 4, 3: outputs - 2 * (outputs // 4), 5: outputs // 4}
        self.branches = nn.ModuleList(
            convolution(inputs, share, stride, size) for size, share in shares.items()
        )
        self.mix = convolution(outputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        maps = torch.cat([branch(maps) for branch in self.branches], dim=1)
        return maps.add(self.mix(maps), alpha=0.3)


class _Rise(nn.Module):
    def __init__(self, below: int, width: int) -> None:
        super().__init__()
        self.narrow, self.mix = nn.Conv2d(below, width, 1), convolution(width, width)

    def forward(self, maps: Tensor, beside: Tensor) -> Tensor:
        maps = upsample(self.narrow(maps), 2, beside.shape[2:]) + beside
        return maps.add(self.mix(maps), alpha=0.3)


class ImageReconstruction(Method):
    """At each level the image decoder's features pass, through a 1x1 convolution, to the depth decoder."""

    Config = ImageReconstructionConfig
    config: ImageReconstructionConfig

    def __init__(self, config: ImageReconstructionConfig) -> None:
        super().__init__(config)
        widths = [config.channels(width) for width in _WIDTHS]
        self.encoder = nn.ModuleList(
            _ManyKernels(before, width, 2 if level else 1)
            for level, (before, width) in enumerate(pairwise([stems.RAW_FEATURES, *widths]))
        )
        rising = list(pairwise(reversed(widths)))
        self.image_decoder = nn.ModuleList(_Rise(*pair) for pair in rising)
        self.depth_decoder = nn.ModuleList(_Rise(*pair) for pair in rising)
        self.sharing = nn.ModuleList(nn.Conv2d(width, width, 1) for _, width in rising)
        self.depth_head = nn.Conv2d(widths[0], 1, 3, padding=1)
        with torch.no_grad():
            self.depth_head.weight *= 0.1
        self.image_head = nn.Conv2d(widths[0], 1, 3, padding=1) if config.image_weight else None

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        stride, size, unit = (
            self.config.stride,
            sparse_m.shape[2:],
            self.config.typical_depth_m / stems.TYPICAL_M,
        )
        maps = F.max_pool2d(stems.raw_stem(sparse_m / unit).features, stride, ceil_mode=True)
        maps, levels = maps.contiguous(memory_format=torch.channels_last), []
        for level in self.encoder:
            levels.append(maps := level(maps))
        for_image = for_depth = levels.pop()
        for image_level, depth_level, share, skip in zip(
            self.image_decoder, self.depth_decoder, self.sharing, reversed(levels), strict=True
        ):
            for_image = image_level(for_image, skip)
            for_depth = depth_level(for_depth, skip + share(for_image))
        with torch.autocast(sparse_m.device.type, enabled=False):
            code = upsample(self.depth_head(for_depth.float()), stride, size)
        drawn = {}
        if self.image_head:
            drawn["grey"] = TYPICAL_GREY + _GREY_SPREAD * upsample(
                self.image_head(for_image).float(), stride, size
            )
        return Prediction(unit * stems.to_depth_m(code, sparse_m / unit), maps=drawn)

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        if "grey" not in prediction.maps or batch.image is None:
            return {}
        return {"image": self.config.image_weight * F.mse_loss(prediction.maps["grey"], batch.image.float())}
