"""Encoders and decoders without normalisation, as VOICED, ScaffFusion and KBNet have them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.layers.resnet import SLOPE, crop_like
from dcae_core.layers.unet import convolution

IMAGE_WIDTHS, DEPTH_WIDTHS = (48, 96, 192, 384, 384), (16, 32, 64, 128, 128)


conv_relu = partial(convolution, slope=SLOPE)


def repeated(maps: Tensor, like: Tensor, times: int = 2) -> Tensor:
    """Enlarged by the nearest neighbour, to the size of a finer level."""
    return crop_like(F.interpolate(maps, scale_factor=times), like)


class Encoder(nn.ModuleList):
    """It returns the output of each of its levels, the finest first."""

    def forward(self, maps: Tensor) -> list[Tensor]:
        maps = maps.contiguous(memory_format=torch.channels_last)
        return [maps := level(maps) for level in self]


def vgg(inputs: int, widths: Sequence[int], layers: int = 8) -> Encoder:
    """Each level ends with a stride of 2. VGG11 has one more convolution in each from the third on."""

    def level(at: int, before: int, after: int) -> nn.Module:
        if layers == 11 and at >= 2:
            return nn.Sequential(conv_relu(before, after), conv_relu(after, after, stride=2))
        return conv_relu(before, after, 2, 3 if at else 5)

    return Encoder(level(at, *pair) for at, pair in enumerate(pairwise([inputs, *widths])))


class TwoBranches(nn.Module):
    """One encoder for the image and a narrower one for depth. They meet only in each level's join."""

    def __init__(
        self, make: Callable[[int, list[int]], Encoder], depths: int, narrowed: Callable[[int], int]
    ) -> None:
        super().__init__()
        image, depth = (list(map(narrowed, widths)) for widths in (IMAGE_WIDTHS, DEPTH_WIDTHS))
        self.image, self.depth = make(3, image), make(depths, depth)
        self.widths = [sum(pair) for pair in zip(image, depth, strict=True)]

    def forward(self, image: Tensor, depths: Tensor) -> list[Tensor]:
        levels = zip(self.image(image / 255), self.depth(depths), strict=True)
        return [torch.cat(pair, dim=1) for pair in levels]


class Decoder(nn.Module):
    """Each level doubles the size, convolves, joins its skip, and convolves again. A linear 3x3 ends it.

    `levels` has the encoder's channels, the finest first, and 0 for a level that only gives its size.
    Without `merges_last`, the head reads the last join itself.
    """

    def __init__(
        self,
        levels: Sequence[int],
        widths: Iterable[int],
        outputs: int,
        *,
        bias: bool = True,
        merges_last: bool = True,
    ) -> None:
        super().__init__()
        *rest, channels = levels
        self._skips, self.rising, self.merging = rest[::-1], nn.ModuleList(), nn.ModuleList()
        for at, (width, skip) in enumerate(zip(widths, self._skips, strict=True), 1):
            self.rising.append(conv_relu(channels, width, bias=bias))
            merges = merges_last or at < len(rest)
            self.merging.append(conv_relu(width + skip, width, bias=bias) if merges else nn.Identity())
            channels = width if merges else width + skip
        self.head = nn.Conv2d(channels, outputs, 3, padding=1, bias=bias)
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """float32, at the size of the finest level."""
        *skips, maps = levels
        for rise, merge, skip, joins in zip(
            self.rising, self.merging, reversed(skips), self._skips, strict=True
        ):
            maps = rise(repeated(maps, skip))
            maps = merge(torch.cat([maps, skip], dim=1) if joins else maps)
        with torch.autocast(maps.device.type, enabled=False):
            return self.head(maps.float())
