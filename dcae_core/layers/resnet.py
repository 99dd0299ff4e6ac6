"""The residual encoder-decoder under Sparse-to-Dense, NLSPN and CSPN."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.errors import UsageError
from dcae_core.layers import winograd

Depth = Literal[18, 34]
SLOPE = 0.2
_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def conv_bn(maps: Tensor, conv: nn.Conv2d | nn.ConvTranspose2d, norm: nn.BatchNorm2d) -> Tensor:
    """`norm(conv(maps))`, for a convolution without a bias. Fixed statistics are folded into its kernel."""
    kernel, bias, transposed = conv.weight, None, isinstance(conv, nn.ConvTranspose2d)
    if not norm.training:
        gain = norm.weight * (norm.get_buffer("running_var") + norm.eps).rsqrt()
        bias = norm.bias - norm.get_buffer("running_mean") * gain
        kernel = kernel * gain.view((1, -1, 1, 1) if transposed else (-1, 1, 1, 1))
    if transposed and conv.stride[0] > 1:
        maps = F.conv_transpose2d(
            maps, kernel, bias, conv.stride, conv.kernel_size[0] // 2, conv.output_padding
        )
    else:
        maps = winograd.conv2d(
            maps, kernel.transpose(0, 1).flip(2, 3) if transposed else kernel, bias, conv.stride[0]
        )
    return norm(maps) if norm.training else maps


class ConvBnRelu(nn.Sequential):
    """A convolution, batch norm and LeakyReLU."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, *, size: int = 3, transposed: bool = False
    ) -> None:
        kind = partial(nn.ConvTranspose2d, output_padding=stride - 1) if transposed else nn.Conv2d
        super().__init__(kind(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        return F.leaky_relu_(conv_bn(maps, *self), SLOPE)


def crop_like(maps: Tensor, like: Tensor) -> Tensor:
    """At the bottom and right, where halving an odd size had rounded up."""
    return maps[..., : like.shape[2], : like.shape[3]]


class Block(nn.Module):
    """ResNet's basic block, with the names that published weights use."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self._stride, self.downsample = stride, nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, maps: Tensor) -> Tensor:
        shortcut = maps
        if self.downsample:
            # Not a strided 1x1 convolution, whose gradient corrupts the heap in oneDNN below 16 channels.
            shortcut = conv_bn(maps[..., :: self._stride, :: self._stride], *self.downsample)
        inner = conv_bn(maps, self.conv1, self.bn1).relu_()
        return conv_bn(inner, self.conv2, self.bn2).add_(shortcut).relu_()


class ResUNet(nn.Module):
    """ResNet's stages from the input's resolution down, and transposed convolutions back up.

    `pairs` counts the levels: four stages, and a strided convolution below them. It takes (B, width, H, W),
    and returns the last decoder map joined with the first stage's, which makes `outputs` channels.
    """

    def __init__(
        self, width: int, depth: Depth, pairs: int = 5, *, skips: bool = True, dropout: float = 0
    ) -> None:
        super().__init__()
        self._skips, self._depth, self._dropout = skips, depth, dropout
        down = [width * factor for factor in (1, 2, 4, 8, 8)[:pairs]]
        up = [width * factor for factor in (1, 1, 2, 4)[: pairs - 1]]
        self.stages = nn.ModuleDict()
        for level, (before, after, count) in enumerate(
            zip([width, *down], down, _BLOCKS[depth], strict=False)
        ):
            rest = (Block(after, after, 1) for _ in range(count - 1))
            self.stages[f"layer{level + 1}"] = nn.Sequential(Block(before, after, 2 if level else 1), *rest)
        self.bottom = nn.ModuleList([ConvBnRelu(down[3], down[4], 2)] if pairs == 5 else [])
        self.up, self.outputs = nn.ModuleList(), down.pop()
        for after, skipped in zip(reversed(up), reversed(down), strict=True):
            self.up.append(ConvBnRelu(self.outputs, after, 2, transposed=True))
            self.outputs = after + skipped * skips

    def forward(self, maps: Tensor) -> Tensor:
        levels = []
        for level in (*self.stages.values(), *self.bottom):
            levels.append(maps := level(maps))
        maps = F.dropout2d(levels.pop(), self._dropout, self.training)
        for level, skipped in zip(self.up, reversed(levels), strict=True):
            maps = crop_like(level(maps), skipped)
            maps = torch.cat([maps, skipped], dim=1) if self._skips else maps
        return maps

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        """Take the stages from a ResNet of timm or torchvision. A narrower stage takes its first channels."""
        ours = self.stages.state_dict()
        theirs = {name: value for name, value in weights.items() if name.partition(".")[0] in self.stages}
        needed = {name for name in ours if ours[name].ndim}  # Old files do not count their batches.
        cut = {
            name: value[tuple(map(slice, ours[name].shape))]
            for name, value in theirs.items()
            if name in needed
        }
        if theirs.keys() - ours.keys() or any(
            name not in cut or cut[name].shape != ours[name].shape for name in needed
        ):
            raise UsageError(
                f"method.pretrained does not hold a ResNet-{self._depth} of this width or more. Give one, "
                f"such as timm/resnet{self._depth}.a1_in1k, or change method.resnet."
            )
        self.stages.load_state_dict(ours | cut)
