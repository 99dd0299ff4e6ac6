"""Sparse-to-Dense (Ma, Cavalheiro and Karaman, 2019): a residual encoder-decoder that regresses depth."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Prediction
from dcae_core.layers.heads import one_channel
from dcae_core.layers.resnet import ConvBnRelu, ResUNet, crop_like
from dcae_core.layers.stems import TYPICAL_M
from dcae_core.methods.base import ImageKind
from dcae_core.methods.residual import Residual, ResidualConfig

_UNIT_M = 100.0
# Each input mode's image, and the share of the stem's channels that the released code gives to depth.
_MODES: dict[str, tuple[ImageKind | None, float]] = {
    "d": (None, 1),
    "g": ("grey", 0),
    "gd": ("grey", 0.5),
    "rgb": ("rgb", 0),
    "rgbd": ("rgb", 0.25),
}


class SparseToDenseConfig(ResidualConfig):
    """The defaults are those of the released code."""

    name: Literal["s2d"] = "s2d"
    input: Literal["d", "g", "gd", "rgb", "rgbd"] = "gd"
    """What it reads: d is depth, g the grey image, and rgb the colour image."""
    depth_share: float | None = Field(None, gt=0, lt=1)
    """Depth's share of the first channels. `null` takes that of the released code."""
    width: int = Field(64, ge=4, le=256)
    """The channels at full resolution, which is the paper's F1."""
    skips: bool = True
    """Whether the decoder has skip connections."""
    pairs: int = Field(5, ge=2, le=5)
    """The number of encoder and decoder levels."""
    down_sample: bool = False
    """Whether a max-pool comes before the first stage."""
    dropout: float = Field(0, ge=0, lt=1)
    """The share of the deepest level's channels to drop."""
    nearest_m: float = Field(0.9, ge=0)
    """The least depth that it predicts at inference."""

    @property
    def inference_image(self) -> ImageKind | None:
        return _MODES[self.input][0]

    @property
    def reads_points(self) -> bool:
        return self.input.endswith("d")

    @property
    def idle_settings(self) -> dict[str, str]:
        fused = self.reads_points and self.inference_image
        return {} if fused else {"depth_share": "method.input is not both an image and depth"}


class SparseToDense(Residual):
    Config = SparseToDenseConfig
    config: SparseToDenseConfig

    def __init__(self, config: SparseToDenseConfig) -> None:
        super().__init__(config)
        width, (image, share) = config.channels(config.width), _MODES[config.input]
        for_depth = round(width * share)
        if 0 < share < 1:
            for_depth = min(max(round(width * (config.depth_share or share)), 1), width - 1)
        self.depth_stem = ConvBnRelu(1, for_depth) if for_depth else None
        self.image_stem = ConvBnRelu(3 if image == "rgb" else 1, width - for_depth) if image else None
        self.body = ResUNet(width, config.resnet, config.pairs, skips=config.skips, dropout=config.dropout)
        self.last = ConvBnRelu(self.body.outputs, width, 2 if config.down_sample else 1, transposed=True)
        self.head = nn.Conv2d(width * (2 if config.skips else 1), 1, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.001)
        # From a depth of 0, a photometric loss would warp every pixel to one point.
        nn.init.constant_(self.head.get_parameter("bias"), TYPICAL_M / _UNIT_M)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        exact = torch.autocast(sparse_m.device.type, enabled=False)
        with exact:
            stems = [self.depth_stem(sparse_m)] if self.depth_stem else []
            stems += [self.image_stem(image.float())] if self.image_stem and image is not None else []
            first = torch.cat(stems, dim=1).contiguous(memory_format=torch.channels_last)
        maps = self.body(F.max_pool2d(first, 3, 2, 1) if self.config.down_sample else first)
        maps = crop_like(self.last(maps), first).float()
        with exact:
            depth_m = _UNIT_M * one_channel(self.head, *((maps, first) if self.config.skips else (maps,)))
        return Prediction(depth_m if self.training else depth_m.clamp_min(self.config.nearest_m))
