"""After FuseNet (Chen, Yang, Liang and Urtasun, 2019): blocks that convolve both on the image and in 3D."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Prediction
from dcae_core.layers import stems
from dcae_core.layers.camera import rays
from dcae_core.layers.heads import one_channel
from dcae_core.layers.propagation import Ring, square
from dcae_core.layers.regressor import RGBD_FEATURES, rgbd_features
from dcae_core.layers.resnet import SLOPE, ConvBnRelu
from dcae_core.layers.unet import upsample
from dcae_core.layers.vgg import repeated
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig

_CELL = 3  # At half resolution. One point of each makes about 10,000 for a frame of KITTI.
_AROUND, _NEAREST = [(0, 0), *square(5)], 9  # The cells that are searched, and the points that are taken


class FuseNetConfig(NarrowableConfig):
    name: Literal["fusenet"] = "fusenet"
    reconstruction: ClassVar[bool] = True
    blocks: int = Field(12, ge=1, le=48)
    """The number of blocks that join 2D and 3D."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"

    @property
    def needs_intrinsics(self) -> bool:
        return True


@dataclass(frozen=True)
class Cloud:
    """The nearest point of each cell, and its neighbours in 3D. N counts the cells of the whole batch."""

    shares: Tensor  # (B, 1, h, w) at half resolution, which add up to 1 in a cell that has a point
    neighbours: Tensor  # long (N, 9)
    offsets_m: Tensor  # (N, 9, 3)
    found: Tensor  # (N, 9, 1)

    @classmethod
    def of(cls, sparse_m: Tensor, intrinsics: Tensor) -> Self:
        nearness = F.max_pool2d(sparse_m.sign() / sparse_m.clamp_min(1e-6), 2, ceil_mode=True)
        nearest = F.max_pool2d(nearness, _CELL, ceil_mode=True)
        chosen = ((nearness == repeated(nearest, nearness, _CELL)) & (nearness > 0)).float()
        shares = chosen / repeated(_cell_sums(chosen), chosen, _CELL).clamp_min(1)
        points_m = _cell_sums(shares * rays(intrinsics, shares, 2)) / nearest.clamp_min(1e-6)

        def around(maps: Tensor) -> Tensor:
            return Ring(_AROUND).gather(maps).permute(0, 2, 3, 1).flatten(0, 2)

        numbers = torch.arange(nearest.numel(), device=sparse_m.device).view_as(nearest)
        offsets_m = torch.stack([around(axis) for axis in points_m.split(1, dim=1)], dim=2)
        offsets_m, found = offsets_m - offsets_m[:, :1], around(nearest.sign())
        # The slight slope breaks ties, so that every runtime takes the same points.
        slope = 1 + 1e-3 * torch.arange(len(_AROUND), device=sparse_m.device)
        picks = (offsets_m.square().sum(2) * slope + 1e9 * (1 - found)).topk(_NEAREST, largest=False).indices
        offsets_m = offsets_m.gather(1, picks[..., None].expand(-1, -1, 3))
        return cls(shares, around(numbers).gather(1, picks), offsets_m, found.gather(1, picks)[..., None])


def _cell_sums(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, _CELL, ceil_mode=True, divisor_override=1)


class _ContinuousConv(nn.Module):
    """W (mean over the neighbours of MLP(offset) * features)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = nn.Sequential(
            nn.Linear(3, width // 2), nn.LeakyReLU(SLOPE), nn.Linear(width // 2, width)
        )
        self.mixing = nn.Linear(width, width)

    def forward(self, features: Tensor, cloud: Cloud) -> Tensor:
        weights = self.kernel(cloud.offsets_m / (1 + cloud.offsets_m.abs())) * cloud.found
        return F.leaky_relu(self.mixing((weights * F.embedding(cloud.neighbours, features)).mean(1)), SLOPE)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine, self.joined = ConvBnRelu(width, width), ConvBnRelu(width, width)
        self.coarse = nn.Sequential(ConvBnRelu(width, width, 2), ConvBnRelu(width, width))
        self.first, self.second = _ContinuousConv(width), _ContinuousConv(width)
        nn.init.constant_(self.joined.get_parameter("1.weight"), 0.1)  # So that a deep stack starts calm

    def forward(self, maps: Tensor, cloud: Cloud) -> Tensor:
        cells = _cell_sums(maps * cloud.shares).permute(0, 2, 3, 1)
        points = self.second(self.first(cells.flatten(0, 2), cloud), cloud).view_as(cells).permute(0, 3, 1, 2)
        in_2d = self.fine(maps) + upsample(self.coarse(maps), 2, maps.shape[2:])
        return maps + self.joined(in_2d + repeated(points, maps, _CELL) * cloud.shares.sign())


class FuseNet(Method):
    Config = FuseNetConfig
    config: FuseNetConfig

    def __init__(self, config: FuseNetConfig) -> None:
        super().__init__(config)
        width = config.channels(64)
        self.stem = nn.Sequential(ConvBnRelu(RGBD_FEATURES, width, 2, size=5), ConvBnRelu(width, width))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(config.blocks))
        self.last, self.head = ConvBnRelu(width, width), nn.Conv2d(2 * width, 1, 3, padding=1)
        self.head.weight.detach().mul_(0.1)

    def forward(
        self, sparse_m: Tensor, image: Tensor | None = None, *, intrinsics: Tensor | None = None
    ) -> Prediction:
        if intrinsics is None:
            raise ValueError("fusenet needs the intrinsics")
        cloud = Cloud.of(sparse_m, intrinsics)
        maps = self.stem(rgbd_features(sparse_m, image).contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            maps = block(maps, cloud)
        last = self.last(maps).float()
        with torch.autocast(sparse_m.device.type, enabled=False):
            code = upsample(one_channel(self.head, last, maps.float()), 2, sparse_m.shape[2:])
        return Prediction(stems.to_depth_m(code, sparse_m))
