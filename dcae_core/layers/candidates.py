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

ROUND_FILLS, DIRECTED_FILLS = 9, 6
ROUND_CUES, DIRECTED_CUES = 4, 4

_DOWN, _ACROSS = 2, 3
_REACH = (1, 2, 4, 8, 16)  # In all, 31 pixels
_TINY = 1e-4


@dataclass(frozen=True)
class Candidates:
    codes: Tensor  # (B, fills, H, W) of log depth. The first is a smooth fill that suits most pixels.
    cues: Tensor  # (B, cues, H, W): how dense and how near the points are


def candidates(sparse_m: Tensor, *, directed: bool) -> Candidates:
    """Means at three scales, the nearest surface in four windows, the farthest, and a mean of depth alone.

    `directed` adds the next point above, below, left and right, and the line between the first two.
    """
    measured = sparse_m.sign()
    nearness = measured / sparse_m.clamp_min(_TINY)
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

    def or_middle(fill: Tensor) -> Tensor:
        return fill.addcmul(1 - fill.sign(), middle)

    windows = [*nearest[1:], farthest_m.sign() / farthest_m.clamp_min(_TINY)]
    fills = [middle, _mean(fine_sums, middle), wide, nearest_coarse, *map(or_middle, windows)]
    fills.append(1 / _mean(middle_sums[:, ::2], 1 / middle.clamp_min(_TINY)))
    cues = [measured, 10 * fine_sums[:, :1], 20 * middle_sums[:, :1], 20 * wide_sums[:, :1]]
    if directed:
        sums = _filtered(torch.cat([measured, nearness], dim=1), _blurred, [], [1, 1, 1])
        lines = {
            _DOWN: sums[:, 1:] / sums[:, :1].clamp_min(_TINY),
            _ACROSS: _filtered(nearness, _largest, [1, 1], []),
        }
        found = [_next(maps, axis, side) for axis, maps in lines.items() for side in (0, 1)]
        sides, gaps = [or_middle(fill) for fill, _ in found], [gap for _, gap in found]
        between = sides[0] + (sides[1] - sides[0]) * (gaps[0] + _TINY) / (gaps[0] + gaps[1] + 2 * _TINY)
        smooth = _filtered(torch.cat([torch.ones_like(between), between], dim=1), _blurred, [1, 1], [2, 2])
        fills += [*sides, between, _mean(smooth, between)]
        cues += [(1 + gap).log() / 2 for gap in gaps]
    return Candidates(to_code(torch.cat(fills, dim=1).clamp_min(_TINY).reciprocal()), torch.cat(cues, dim=1))


def _beside(maps: Tensor, axis: int, shift: int) -> tuple[Tensor, Tensor]:
    """The values that far before and after each pixel; 0 outside."""
    if axis == _DOWN:
        padded = F.pad(maps, (0, 0, shift, shift))
        return padded[:, :, : -2 * shift], padded[:, :, 2 * shift :]
    padded = F.pad(maps, (shift, shift))
    return padded[..., : -2 * shift], padded[..., 2 * shift :]


def _next(maps: Tensor, axis: int, side: int) -> tuple[Tensor, Tensor]:
    """The next value before each pixel (side 0) or after it (side 1), and how many pixels away it is."""
    gaps = torch.zeros_like(maps)
    for shift in _REACH:
        empty = 1 - maps.sign()
        gaps = gaps.addcmul(empty, _beside(gaps, axis, shift)[side] + shift - gaps)
        maps = maps.addcmul(empty, _beside(maps, axis, shift)[side])
    return maps, gaps


def _filtered(
    maps: Tensor, mix: Callable[[Tensor, Tensor, Tensor], Tensor], down: Sequence[int], across: Sequence[int]
) -> Tensor:
    """For each shift, mix every pixel with the two that far from it."""
    for axis, shifts in ((_DOWN, down), (_ACROSS, across)):
        for shift in shifts:
            maps = mix(maps, *_beside(maps, axis, shift))
    return maps


def _blurred(own: Tensor, before: Tensor, after: Tensor) -> Tensor:
    return (before + after).add_(own, alpha=2).div_(4)


def _largest(own: Tensor, before: Tensor, after: Tensor) -> Tensor:
    return before.maximum(after).maximum(own)


def _mean(sums: Tensor, otherwise: Tensor) -> Tensor:
    """From channels of weights and of weighted values. It fades to `otherwise` where the weights do."""
    return (sums[:, 1:2] + _TINY * otherwise) / (sums[:, :1] + _TINY)
