"""A plain U-Net. It has no normalisation, so samples, and hence workers, never affect each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.layers import winograd

_SLOPE = 0.1


class _Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return winograd.conv2d(input, self.weight, self.bias, self.stride[0])


def convolution(
    inputs: int, outputs: int, stride: int = 1, size: int = 3, *, slope: float = _SLOPE, bias: bool = True
) -> nn.Sequential:
    layer = _Conv(inputs, outputs, size, stride, size // 2, bias=bias)
    nn.init.kaiming_normal_(layer.weight, slope)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layer, nn.LeakyReLU(slope, inplace=True))


def upsample(maps: Tensor, factor: int, size: Sequence[int]) -> Tensor:
    """Bilinear, and trimmed at the bottom and right, where halving an odd size had rounded up."""
    if factor > 1:
        maps = F.interpolate(maps, scale_factor=factor, mode="bilinear")
    return maps[..., : size[0], : size[1]]


@dataclass(frozen=True)
class UNetMaps:
    output: Tensor  # float32 (B, outputs, h, w)
    deepest: Tensor  # (B, widths[-1], ...)
    last: Tensor  # (B, widths[0], h, w): what the output is read from


class UNet(nn.Module):
    """Two 3x3 convolutions a level on the way down; one on the way up, after adding the level's skip."""

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], *, biases: bool = True, head_size: int = 3
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(convolution(before, width, 2 if level else 1), convolution(width, width))
            for level, (before, width) in enumerate(pairwise([inputs, *widths]))
        )
        rising = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(nn.Conv2d(below, width, 1) for below, width in rising)
        self.up = nn.ModuleList(convolution(width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], outputs, head_size, padding=head_size // 2)
        with torch.no_grad():
            # Starting near the identity, depth reaches the output from the first step, and is learned sooner.
            _, *inner = (m for m in (*self.down.modules(), *self.up.modules()) if isinstance(m, nn.Conv2d))
            for layer in inner:
                layer.weight *= 0.3
                if layer.in_channels == layer.out_channels:
                    layer.weight += nn.init.dirac_(torch.empty_like(layer.weight))
            self.head.weight *= 0.1
            self.head.get_parameter("bias").zero_()
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and not biases:
                module.bias = None

    def forward(self, maps: Tensor) -> UNetMaps:
        maps, skips = maps.contiguous(memory_format=torch.channels_last), []
        for level in self.down:
            maps = level(maps)
            skips.append(maps)
        deepest = skips.pop()
        for narrow, level, skip in zip(self.narrow, self.up, reversed(skips), strict=True):
            maps = level(upsample(narrow(maps), 2, skip.shape[2:]) + skip)
        # bf16 would round a depth of 50 m to steps of 25 cm.
        with torch.autocast(maps.device.type, enabled=False):
            return UNetMaps(self.head(maps.float()), deepest, maps)
