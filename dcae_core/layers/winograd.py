"""3x3 convolutions with a quarter of the multiplications, for fp32 on a CPU (Lavin and Gray, 2016).

A 6x6 tile d of the input gives a 4x4 tile of the output as A [(G k G') * (B d B')] A', summed over the
input's channels. In fp32 that differs from the direct sum by a few millionths of the output's spread.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

_B = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_A = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
# With fewer channels, moving the tiles costs more than it saves; with fewer pixels, transforming the kernel.
_LEAST_CHANNELS, _LEAST_PIXELS = 64, 1600
_TILES_A_THREAD = 256  # At once, so that they stay in the cache


def repays(maps: Tensor, kernel: Tensor) -> bool:
    if not maps.is_cpu or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    wide = kernel.shape[2:] == (3, 3) and min(kernel.shape[:2]) >= _LEAST_CHANNELS
    return wide and maps.shape[2] * maps.shape[3] >= _LEAST_PIXELS


def conv2d(maps: Tensor, kernel: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
    """With a padding of half the kernel, in Winograd's form where that repays."""
    if stride > 1 or not repays(maps, kernel):
        return F.conv2d(maps, kernel, bias, stride, int(kernel.shape[2]) // 2)
    return _Convolution.apply(maps, kernel, maps.new_zeros(len(kernel)) if bias is None else bias)


class _Convolution(torch.autograd.Function):
    """The input's gradient is such a convolution too. The kernel's is left to PyTorch."""

    @staticmethod
    def forward(context: Any, maps: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(maps, kernel)
        # Detached, since autograd forbids changing a function's view in place, as an activation does.
        return by_tiles(maps, kernel, bias).detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (maps, kernel), [gradient] = context.saved_tensors, gradients
        return (
            conv2d(gradient, kernel.transpose(0, 1).flip(2, 3)),
            # With channels last, oneDNN is far slower at this on large maps.
            conv2d_weight(maps.contiguous(), kernel.shape, gradient.contiguous(), padding=1),
            gradient.sum((0, 2, 3)),
        )


def by_tiles(maps: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """With a stride and a padding of 1. The result has its channels last."""
    (batch, inputs, height, width), outputs = maps.shape, len(kernel)
    into, back, spread = map(maps.new_tensor, (_B, _A, _G_TIMES_24))
    weights = torch.kron(spread, spread) / 24**2 @ kernel.permute(2, 3, 1, 0).reshape(9, -1)
    rows, columns = -(-height // 4), -(-width // 4)
    result = maps.new_empty(batch, rows, 4, columns, 4, outputs)
    at_once = max(_TILES_A_THREAD * torch.get_num_threads() // columns, 1)
    for sample, first in itertools.product(range(batch), range(0, rows, at_once)):
        place, top = result[sample, first : first + at_once], 4 * first - 1
        bottom = top + 4 * len(place) + 2
        margins = 0, 0, 1, 4 * columns - width + 1, max(-top, 0), max(bottom - height, 0)
        strip = F.pad(maps[sample, :, max(top, 0) : bottom].permute(1, 2, 0), margins)
        tiles = strip.unfold(0, 6, 4).unfold(1, 6, 4).permute(3, 4, 0, 1, 2)
        products = _on_both_sides(into, tiles).view(36, -1, inputs) @ weights.view(36, inputs, outputs)
        sums = _on_both_sides(back, products).view(4, 4, -1, columns, outputs)
        torch.add(sums.permute(2, 0, 3, 1, 4), bias, out=place)
    return result.view(batch, 4 * rows, 4 * columns, outputs)[:, :height, :width].permute(0, 3, 1, 2)


def _on_both_sides(matrix: Tensor, tiles: Tensor) -> Tensor:
    """M t M' for each of (6, 6, ...) tiles."""
    return matrix @ (matrix @ tiles.reshape(6, -1)).view(len(matrix), 6, -1)
