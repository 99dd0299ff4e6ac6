"""Several ways to fill one sparse map, each right somewhere, for a network to choose among.

They interpolate nearness, 1 / depth, which is linear across the image of a plane. Empty is 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dcae_core.layers.fill import pyramid_fill
from dcae_core.layers.stems import to_code

FILLS, DENSITIES = 9, 4
_TINY = 1e-4


@dataclass(frozen=True)
class Candidates:
    codes: Tensor  # (B, FILLS, H, W) of log depth. The first is a smooth fill that suits most pixels.
    densities: Tensor  # (B, DENSITIES, H, W): of the points, at each scale


def candidates(sparse_m: Tensor) -> Candidates:
    """Means at three scales, the nearest surface in four windows, the farthest, and a mean of depth alone."""
    measured = sparse_m.sign()
    nearness = measured / sparse_m.clamp_min(0.1)
    nearest = [nearness]
    for shift in (1, 1, 1, 3):
        nearest.append(_filtered(nearest[-1], _largest, [shift], [shift]))
    coarse, nearest_coarse = pyramid_fill(torch.cat([nearness, nearest.pop()], dim=1)).split(1, dim=1)

    fine_sums = _filtered(torch.cat([measured, nearness, sparse_m], dim=1), _blurred, [1], [1, 1])
    middle_sums = _filtered(fine_sums, _blurred, [2], [2, 2])
    wide_sums = _filtered(middle_sums[:, :2], _blurred, [4], [4])
    wide = _mean(wide_sums, coarse)
    middle = _mean(middle_sums, wide)

    farthest_m = _filtered(sparse_m, _largest, [1, 2], [1, 2])
    windows = [*nearest[1:], farthest_m.sign() / farthest_m.clamp_min(0.1)]
    fills = [middle, _mean(fine_sums, middle), wide, nearest_coarse]
    fills += [window.addcmul(1 - window.sign(), middle) for window in windows]
    fills.append(1 / _mean(middle_sums[:, ::2], 1 / middle.clamp_min(_TINY)))
    densities = [measured, 10 * fine_sums[:, :1], 20 * middle_sums[:, :1], 20 * wide_sums[:, :1]]
    return Candidates(
        to_code(torch.cat(fills, dim=1).clamp_min(_TINY).reciprocal()), torch.cat(densities, dim=1)
    )


def _filtered(
    maps: Tensor, mix: Callable[[Tensor, Tensor, Tensor], Tensor], down: Sequence[int], across: Sequence[int]
) -> Tensor:
    """For each shift, mix every pixel with the two that far from it. On a CPU this beats a convolution."""
    for shift in down:
        padded = F.pad(maps, (0, 0, shift, shift))
        maps = mix(padded[:, :, : -2 * shift], maps, padded[:, :, 2 * shift :])
    for shift in across:
        padded = F.pad(maps, (shift, shift))
        maps = mix(padded[..., : -2 * shift], maps, padded[..., 2 * shift :])
    return maps


def _blurred(before: Tensor, own: Tensor, after: Tensor) -> Tensor:
    return (before + after).add_(own, alpha=2).div_(4)


def _largest(before: Tensor, own: Tensor, after: Tensor) -> Tensor:
    return before.maximum(after).maximum(own)


def _mean(sums: Tensor, otherwise: Tensor) -> Tensor:
    """From channels of weights and of weighted values. It fades to `otherwise` where the weights do."""
    return (sums[:, 1:2] + _TINY * otherwise) / (sums[:, :1] + _TINY)
