"""KBNet (Wong and Soatto, 2021): each level of its encoder lifts the pixels into 3D by the intrinsics."""

from functools import partial
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from dcae_core.batch import Prediction
from dcae_core.layers.camera import rays
from dcae_core.layers.vgg import DEPTH_WIDTHS, IMAGE_WIDTHS, Decoder, conv_relu
from dcae_core.layers.windows import maxima, minima, without_outliers
from dcae_core.methods.base import Method
from dcae_core.methods.bounded import BoundedConfig

_MINIMA, _MAXIMA, _POOLED = (5, 7, 9, 11, 13), (15, 17), 8
_LEVELS = 4


class KbNetConfig(BoundedConfig):
    name: Literal["kbnet"] = "kbnet"

    @property
    def needs_intrinsics(self) -> bool:
        return True


_conv = partial(conv_relu, bias=False)


class _Backprojection(nn.Module):
    """Each pair has the input's width and the output's. The last level's image would feed nothing."""

    def __init__(self, image: tuple[int, int], depth: tuple[int, int], level: int) -> None:
        super().__init__()
        self.image = _conv(*image, stride=2) if level < _LEVELS - 1 else nn.Identity()
        self.depth, self.distance = _conv(depth[0] + 3, depth[1], stride=2), _conv(depth[0], 1, size=1)
        self.fusion = _conv(image[0] * (2 if level else 1) + 3, image[1], size=1)

    def forward(self, image: Tensor, depth: Tensor, fused: list[Tensor], rays: Tensor) -> tuple[Tensor, ...]:
        # The 1x1 convolutions have a stride of 2, so only these pixels reach them.
        image_part, depth_part, ray_part, *fused = (
            each[..., ::2, ::2] for each in (image, depth, rays, *fused)
        )
        joined = torch.cat([image_part, self.distance(depth_part) * ray_part, *fused], dim=1)
        return self.image(image), self.depth(torch.cat([depth, rays], dim=1)), self.fusion(joined)


class KbNet(Method):
    Config = KbNetConfig
    config: KbNetConfig

    def __init__(self, config: KbNetConfig) -> None:
        super().__init__(config)
        image, depth = (
            [config.channels(each) for each in widths[:_LEVELS]] for widths in (IMAGE_WIDTHS, DEPTH_WIDTHS)
        )
        self.pooling = nn.Sequential(
            *(_conv(each, _POOLED, size=1) for each in (len(_MINIMA + _MAXIMA), _POOLED, _POOLED))
        )
        self.image_stem = _conv(3, image[0])
        self.depth_stem = nn.Sequential(_conv(_POOLED + 2, _POOLED), _conv(_POOLED, depth[0]))
        pairs = zip(pairwise([image[0], *image]), pairwise([depth[0], *depth]), strict=True)
        self.levels = nn.ModuleList(_Backprojection(*widths, level) for level, widths in enumerate(pairs))
        self.fused_latent, self.depth_latent = (
            _conv(each[-1], each[-1], stride=2) for each in (image, depth)
        )
        skips = [sum(pair) for pair in zip(image, depth, strict=True)]
        widths = [*map(config.channels, (256, 128, 128, 64)), max(config.channels(12), _POOLED)]
        self.decoder = Decoder([0, *skips, skips[-1]], widths, 1, bias=False)

    def forward(
        self, sparse_m: Tensor, image: Tensor | None = None, *, intrinsics: Tensor | None = None
    ) -> Prediction:
        if image is None or intrinsics is None:
            raise ValueError("kbnet needs the RGB image and the intrinsics")
        points = sparse_m / self.config.middle_m
        pooled = self.pooling(_channels_last(minima(points, _MINIMA), maxima(points, _MAXIMA)))
        depth = self.depth_stem(_channels_last(pooled, points, without_outliers(sparse_m).sign()))
        image, fused, skips = self.image_stem(_channels_last(image / 255)), list[Tensor](), [sparse_m]
        for at, level in enumerate(self.levels):
            image, depth, *fused = level(image, depth, fused, _channels_last(rays(intrinsics, depth, 2**at)))
            skips.append(torch.cat([*fused, depth], dim=1))
        latent = torch.cat([self.fused_latent(*fused), self.depth_latent(depth)], dim=1)
        return Prediction(self.config.to_depth_m(self.decoder([*skips, latent])))


def _channels_last(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)
