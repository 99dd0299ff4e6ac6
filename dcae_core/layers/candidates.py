"""Several ways to fill one sparse map, each right somewhere, for a network to choose among.

They interpolate nearness, 1 / depth, which is linear across the image of a plane. Empty is 0.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dcae_core.layers.fill import pyramid_fill
from dcae_core.layers.grid import ACROSS, DOWN, beside, blurred, filtered, largest
from dcae_core.layers.stems import to_code

ROUND_FILLS, DIRECTED_FILLS = 9, 6
ROUND_CUES, DIRECTED_CUES = 4, 4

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
        nearest.append(filtered(nearest[-1], largest, [shift], [shift]))
    coarse, nearest_coarse = pyramid_fill(torch.cat([nearness, nearest.pop()], dim=1)).split(1, dim=1)

    fine_sums = filtered(torch.cat([measured, nearness, sparse_m], dim=1), blurred, [1], [1, 1])
    middle_sums = filtered(fine_sums, blurred, [2], [2, 2])
    wide_sums = filtered(middle_sums[:, :2], blurred, [4], [4])
    wide = _mean(wide_sums, coarse)
    middle = _mean(middle_sums, wide)

    farthest_m = filtered(sparse_m, largest, [1, 2], [1, 2])

    def or_middle(fill: Tensor) -> Tensor:
        return fill.addcmul(1 - fill.sign(), middle)

    windows = [*nearest[1:], farthest_m.sign() / farthest_m.clamp_min(_TINY)]
    fills = [middle, _mean(fine_sums, middle), wide, nearest_coarse, *map(or_middle, windows)]
    fills.append(1 / _mean(middle_sums[:, ::2], 1 / middle.clamp_min(_TINY)))
    cues = [measured, 10 * fine_sums[:, :1], 20 * middle_sums[:, :1], 20 * wide_sums[:, :1]]
    if directed:
        sums = filtered(torch.cat([measured, nearness], dim=1), blurred, [], [1, 1, 1])
        lines = {
            DOWN: sums[:, 1:] / sums[:, :1].clamp_min(_TINY),
            ACROSS: filtered(nearness, largest, [1, 1], []),
        }
        found = [_next(maps, axis, side) for axis, maps in lines.items() for side in (0, 1)]
        sides, gaps = [or_middle(fill) for fill, _ in found], [gap for _, gap in found]
        between = sides[0] + (sides[1] - sides[0]) * (gaps[0] + _TINY) / (gaps[0] + gaps[1] + 2 * _TINY)
        smooth = filtered(torch.cat([torch.ones_like(between), between], dim=1), blurred, [1, 1], [2, 2])
        fills += [*sides, between, _mean(smooth, between)]
        cues += [(1 + gap).log() / 2 for gap in gaps]
    return Candidates(to_code(torch.cat(fills, dim=1).clamp_min(_TINY).reciprocal()), torch.cat(cues, dim=1))


def _next(maps: Tensor, axis: int, side: int) -> tuple[Tensor, Tensor]:
    """The next value before each pixel (side 0) or after it (side 1), and how many pixels away it is."""
    gaps = torch.zeros_like(maps)
    for shift in _REACH:
        empty = 1 - maps.sign()
        gaps = gaps.addcmul(empty, beside(gaps, axis, shift)[side] + shift - gaps)
        maps = maps.addcmul(empty, beside(maps, axis, shift)[side])
    return maps, gaps


def _mean(sums: Tensor, otherwise: Tensor) -> Tensor:
    """From channels of weights and of weighted values. It fades to `otherwise` where the weights do."""
    return (sums[:, 1:2] + _TINY * otherwise) / (sums[:, :1] + _TINY)
