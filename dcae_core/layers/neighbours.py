"""The depths that lie around each block of 2x2 grid cells, for a network to choose among."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dcae_core.layers.fill import pyramid_fill
from dcae_core.layers.grid import ACROSS, DOWN, Grid, Points, beside, blurred, filtered, largest

# 4 own points, 8 next points and 2 means have a place. One more mean and 4 extremes have none.
PLACED, CANDIDATES, DENSITIES = 14, 19, 6
NEAREST = PLACED + 1  # The first extreme, which is the least depth in the narrowest window
UNIT_M = 1e-4  # Of the logarithms, which are thus positive and leave 0 for "no point"

_REACH = (1, 2, 4)  # In all, 8 blocks
_TINY = 1e-3
_MIRROR = -2 * math.log(UNIT_M)


@dataclass(frozen=True)
class Neighbours:
    base: Tensor  # (B, 1, h, w): a smooth fill of log(depth / UNIT_M)
    differences: Tensor  # (B, CANDIDATES, h, w): each candidate's logarithm less the base; 0 if it is missing
    down: Tensor  # (B, PLACED, h, w): where the first candidates lie, in cells from the block's centre
    across: Tensor
    densities: Tensor  # (B, DENSITIES, h, w)


def neighbours(points: Points, grid: Grid) -> Neighbours:
    table = _nearest_in_slots(points, grid)
    numbers = torch.arange(table.shape[2], device=table.device).float()
    own = F.pixel_unshuffle(grid.as_map(numbers * table[:, 0].sign()), 2)
    slots = torch.cat([own, *_next_slots(own, numbers[-1] + 1)], dim=1)
    places, found = slots.flatten(1).long(), slots.sign()
    logs, down, across = (table[:, row].gather(1, places).view_as(slots) for row in range(3))
    centre_down, centre_across = (2 * torch.arange(n, device=own.device) + 1 for n in own.shape[2:])
    centre = torch.stack(torch.broadcast_tensors(centre_down[:, None], centre_across)).float()

    sums = torch.stack([each[:, :4].sum(1) for each in (found, logs, down, across)], dim=1)
    coarse = pyramid_fill(sums[:, 1:2] / sums[:, :1].clamp_min(1))
    near_sums = filtered(sums, blurred, [1], [1])
    wide_sums = filtered(near_sums, blurred, [2], [2])
    wide = _mean(wide_sums, torch.cat([coarse, centre.expand_as(sums[:, :2])], dim=1))
    near = _mean(near_sums, wide)

    nearness = ((_MIRROR - logs[:, :4]) * found[:, :4]).amax(1, keepdim=True)
    windows = [filtered(nearness, largest, [], [1])]
    windows.append(filtered(windows[-1], largest, [1], []))
    windows.append(filtered(windows[-1], largest, [1], [1]))
    nearest = torch.cat(windows, dim=1)
    farthest = filtered(logs[:, :4].amax(1, keepdim=True), largest, [1], [1])

    base = near[:, :1]
    means = torch.cat([near[:, :1], wide[:, :1], coarse], dim=1) - base
    extremes = [(_MIRROR - base - nearest) * nearest.sign(), (farthest - base) * farthest.sign()]
    down, across = (
        torch.cat(
            [(own_places - middle) * found, near[:, at : at + 1] - middle, wide[:, at : at + 1] - middle], 1
        )
        for at, own_places, middle in ((1, down, centre[0]), (2, across, centre[1]))
    )
    return Neighbours(
        base,
        torch.cat([(logs - base) * found, means, *extremes], dim=1),
        down,
        across,
        torch.cat([found[:, :4], near_sums[:, :1], wide_sums[:, :1]], dim=1),
    )


def _nearest_in_slots(points: Points, grid: Grid) -> Tensor:
    """(B, 3, slots): the log depth and the position of each slot's nearest point; 0 where it has none."""
    slots = grid.slots(points)
    nearness = points.depth_m.sign() / points.depth_m.clamp_min(UNIT_M)
    nearest = grid.largest_in(slots, nearness)
    numbers = torch.arange(slots.shape[1], device=slots.device).float()
    winners = grid.largest_in(slots, numbers * (nearness == nearest.gather(1, slots))).long()
    logs = (points.depth_m / UNIT_M).clamp(2, UNIT_M**-2 / 2).log()
    columns = [each.gather(1, winners) for each in (logs, *grid.positions(points))]
    return torch.stack(columns, dim=1) * nearest.sign()[:, None]


def _next_slots(own: Tensor, count: Tensor) -> list[Tensor]:
    """The next taken slot above and below each of a block's columns, and left and right of each row.

    Slots are numbered along the rows. So the next one before a block is the largest there, and the next
    one after it is the largest when they are counted from the other end.
    """

    def turned(slots: Tensor) -> Tensor:
        return (count - slots) * slots.sign()

    found = []
    for side, slots in enumerate((own, turned(own))):
        pairs = {DOWN: (slots[:, :2], slots[:, 2:]), ACROSS: (slots[:, ::2], slots[:, 1::2])}
        for axis, (first, second) in pairs.items():
            last = beside(first.maximum(second), axis, 1)[side]
            for shift in _REACH:
                last = last.maximum(beside(last, axis, shift)[side])
            found.append(turned(last) if side else last)
    return found


def _mean(sums: Tensor, otherwise: Tensor) -> Tensor:
    """From a channel of weights and some of weighted values. It fades to `otherwise` where the weights do."""
    return (sums[:, 1:] + _TINY * otherwise) / (sums[:, :1] + _TINY)
