"""After the Dense Depth Posterior (Yang, Wong and Soatto, 2019), of which no code was released.

A conditional prior network learns from simulated scenes to restore dense depth through a bottleneck, with
the image's help. It is then frozen, and its error on a prediction says how unlikely that depth is.
"""

from itertools import pairwise
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from dcae_core.batch import Batch, Prediction
from dcae_core.layers import stems
from dcae_core.layers.fill import pyramid_fill
from dcae_core.layers.resnet import Block, ConvBnRelu
from dcae_core.layers.unet import upsample
from dcae_core.layers.vgg import Decoder, Encoder, TwoBranches, vgg
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig

_PRIOR_WIDTHS, _BOTTLENECK = (32, 64, 128), 8
_EVERY_POINT = 100_000_000


class DdpConfig(NarrowableConfig):
    name: Literal["ddp"] = "ddp"
    reconstruction: ClassVar[bool] = True
    stage: Literal["prior", "posterior"] = "posterior"
    """`prior` is the first stage alone. Without an `init`, `posterior` has that trained first."""
    stem: Literal["raw", "filled"] = "raw"
    """Whether the depth encoder reads the raw points, or dense interpolations of them."""
    prior_weight: float = Field(0.045, gt=0)
    """The weight of the prior network's mean squared error on the prediction, in metres."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"

    @property
    def first_stage(self) -> dict[str, Any] | None:
        changes = {"method.stage": "prior", "data.target": "truth", "data.drawn_points": _EVERY_POINT}
        return changes if self.stage == "posterior" else None

    @property
    def idle_settings(self) -> dict[str, str]:
        return (
            {}
            if self.stage == "posterior"
            else dict.fromkeys(["stem", "prior_weight"], "method.stage is prior")
        )


class _Prior(nn.Module):
    """Depth reaches the decoder only as 8 numbers for each 8x8 pixels."""

    def __init__(self, config: DdpConfig) -> None:
        super().__init__()
        *finer, last = widths = [config.channels(each) for each in _PRIOR_WIDTHS]
        self.image, self.depth, self.bottleneck = (
            vgg(3, widths),
            vgg(1, widths),
            nn.Conv2d(last, _BOTTLENECK, 1),
        )
        self.decoder = Decoder([*finer, last + _BOTTLENECK], finer[::-1], 1)

    def forward(self, dense_m: Tensor, image: Tensor) -> Tensor:
        *skips, deepest = self.image(image / 255)
        code = self.bottleneck(self.depth((dense_m.clamp_min(0.1) / stems.TYPICAL_M).log())[-1])
        return _as_depth_m(self.decoder([*skips, torch.cat([deepest, code], dim=1)]), dense_m)


def _resnet(inputs: int, widths: list[int]) -> Encoder:
    stages = (
        nn.Sequential(Block(before, after, 2), Block(after, after, 1)) for before, after in pairwise(widths)
    )
    return Encoder([ConvBnRelu(inputs, widths[0], 2, size=5), *stages])


def _as_depth_m(halved_code: Tensor, like: Tensor) -> Tensor:
    return stems.to_depth_m(upsample(halved_code.contiguous(), 2, like.shape[2:]))


class Ddp(Method):
    Config = DdpConfig
    config: DdpConfig

    def __init__(self, config: DdpConfig) -> None:
        super().__init__(config)
        self.prior = _Prior(config).requires_grad_(config.stage == "prior")
        if config.stage == "posterior":
            self._stem, features = stems.BY_NAME[config.stem]
            self.encoder = TwoBranches(_resnet, features, config.channels)
            self.decoder = Decoder(self.encoder.widths, map(config.channels, (256, 128, 128, 64)), 1)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        if self.config.stage == "prior":
            return Prediction(self.prior(pyramid_fill(sparse_m), image))
        levels = self.encoder(image, self._stem(sparse_m).features)
        return Prediction(_as_depth_m(self.decoder(levels), sparse_m))

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        if self.config.stage == "prior":
            return {}
        error_m = self.prior(prediction.depth_m, batch.image) - prediction.depth_m
        return {"prior": self.config.prior_weight * error_m.square().mean()}
