"""Many ways to fill one sparse map, each right somewhere, for a network to choose among.

They interpolate nearness, 1 / depth, which is linear across the image of a plane. Empty is 0.
"""

from collections.abc import Sequence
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
    """Means at three scales, the nearest surface in four windows, the farthest, and a mean of depth itself.

    `directed` adds the next point above, below, left and right, and the line between the first two.
    """
    measured = (sparse_m > 0).float()
    nearness = measured / sparse_m.clamp_min(0.1)
    nearest = [nearness]
    for shift in (1, 1, 1, 3):
        nearest.append(_largest(nearest[-1], [shift], [shift]))
    coarse, nearest_coarse = pyramid_fill(torch.cat([nearness, nearest.pop()], dim=1)).split(1, dim=1)

    fine_sums = _blurred(torch.cat([measured, nearness, sparse_m], dim=1), [1], [1, 1])
    middle_sums = _blurred(fine_sums, [2], [2, 2])
    wide_sums = _blurred(middle_sums[:, :2], [4], [4])
    wide = _mean(wide_sums, coarse)
    middle = _mean(middle_sums, wide)

    def or_middle(fill: Tensor) -> Tensor:
        return torch.where(fill > 0, fill, middle)

    farthest_m = _largest(sparse_m, [1, 2], [1, 2])
    fills = [middle, _mean(fine_sums, middle), wide, *map(or_middle, nearest[1:]), nearest_coarse]
    fills.append(or_middle((farthest_m > 0) / farthest_m.clamp_min(0.1)))
    fills.append(1 / _mean(middle_sums[:, ::2], 1 / middle.clamp_min(_TINY)))
    cues = [measured, 10 * fine_sums[:, :1], 20 * middle_sums[:, :1], 20 * wide_sums[:, :1]]
    if directed:
        sums = _blurred(torch.cat([measured, nearness], dim=1), [], [1, 1, 1])
        lines, columns = sums[:, 1:] / sums[:, :1].clamp_min(_TINY), _largest(nearness, [1, 1], [])
        found = [
            _next(maps, axis, sign) for maps, axis in ((lines, _DOWN), (columns, _ACROSS)) for sign in (1, -1)
        ]
        sides, gaps = [or_middle(fill) for fill, _ in found], [gap for _, gap in found]
        between = sides[0] + (sides[1] - sides[0]) * (gaps[0] + _TINY) / (gaps[0] + gaps[1] + 2 * _TINY)
        smooth = _blurred(torch.cat([torch.ones_like(between), between], dim=1), [1, 1], [2, 2])
        fills += [*sides, between, _mean(smooth, between)]
        cues += [(1 + gap).log() / 2 for gap in gaps]
    return Candidates(to_code(1 / torch.cat(fills, dim=1).clamp_min(_TINY)), torch.cat(cues, dim=1))


def _shifted(maps: Tensor, axis: int, shift: int) -> Tensor:
    """Down or to the right, with 0 coming in."""
    before, after = max(shift, 0), max(-shift, 0)
    padded = F.pad(maps, (before, after) if axis == _ACROSS else (0, 0, before, after))
    kept = slice(after, -before or None)
    return padded[..., kept] if axis == _ACROSS else padded[:, :, kept]


def _blurred(maps: Tensor, down: Sequence[int], across: Sequence[int]) -> Tensor:
    """A [1, 2, 1] / 4 filter for each shift, with its taps that far apart."""
    for axis, shifts in ((_DOWN, down), (_ACROSS, across)):
        for shift in shifts:
            maps = (_shifted(maps, axis, shift) + _shifted(maps, axis, -shift)).add(maps, alpha=2) / 4
    return maps


def _largest(maps: Tensor, down: Sequence[int], across: Sequence[int]) -> Tensor:
    """In a window that reaches the sum of the shifts each way."""
    for axis, shifts in ((_DOWN, down), (_ACROSS, across)):
        for shift in shifts:
            maps = _shifted(maps, axis, shift).maximum(_shifted(maps, axis, -shift)).maximum(maps)
    return maps


def _mean(sums: Tensor, otherwise: Tensor) -> Tensor:
    """From channels of weights and of weighted values. It fades to `otherwise` where the weights do."""
    return (sums[:, 1:2] + _TINY * otherwise) / (sums[:, :1] + _TINY)


def _next(maps: Tensor, axis: int, sign: int) -> tuple[Tensor, Tensor]:
    """The next value before each pixel (or after, for a sign of -1), and how many pixels away it is."""
    gaps = torch.zeros_like(maps)
    for shift in _REACH:
        empty = (maps == 0).float()
        gaps = gaps + empty * (_shifted(gaps, axis, sign * shift) + shift - gaps)
        maps = maps.addcmul(empty, _shifted(maps, axis, sign * shift))
    return maps, gaps
