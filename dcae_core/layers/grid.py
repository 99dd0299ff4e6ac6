"""A grid whose pitch follows the spacing of the points, so that any sensor and camera look alike on it.

Sizes that depend on the points stay tensors, so that a traced graph serves every input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

DOWN, ACROSS = 2, 3
_BEYOND = 1e9


@dataclass(frozen=True)
class Points:
    """The pixels that may hold a point. Each tensor is float32 (B, N), and the depth is 0 where none is."""

    rows: Tensor
    columns: Tensor
    depth_m: Tensor

    @classmethod
    def everywhere(cls, sparse_m: Tensor) -> Self:
        """Of a batch. No shape depends on the values, so a GPU need not be waited for."""
        return cls._at(sparse_m, torch.arange(sparse_m[0].numel(), device=sparse_m.device))

    @classmethod
    def measured(cls, sparse_m: Tensor) -> Self:
        """Of one frame. The first pixel is listed too, so that the list is never empty."""
        return cls._at(sparse_m, F.pad((sparse_m.flatten() > 0).nonzero()[:, 0], (1, 0)))

    @classmethod
    def _at(cls, sparse_m: Tensor, places: Tensor) -> Self:
        depth_m, rows = sparse_m.flatten(1).index_select(1, places), places // sparse_m.shape[3]
        columns = places - rows * sparse_m.shape[3]
        return cls(rows.float().expand_as(depth_m), columns.float().expand_as(depth_m), depth_m)

    def least(self, values: Tensor) -> Tensor:
        """(B, 1), over the points. It is very large if there are none."""
        return values.masked_fill(self.depth_m <= 0, _BEYOND).amin(1, keepdim=True)

    def spacing(self) -> Tensor:
        """(B, 1) pixels: the side of the square that each point has to itself, within the box around all."""
        height, width = ((1 - self.least(-v) - self.least(v)).clamp_min(1) for v in (self.rows, self.columns))
        spacing = (height * width / self.depth_m.sign().sum(1, keepdim=True).clamp_min(1)).sqrt()
        return (4 * spacing).round() / 4  # So that every runtime puts a point into the same cell


@dataclass(frozen=True)
class Grid:
    pitch: Tensor  # (B, 1) pixels
    top: Tensor  # (B, 1): the frame's row at which it starts
    height: Any  # In cells: an int, or a tensor of one
    width: Any

    @classmethod
    def covering(cls, sparse_m: Tensor, pitch: Tensor, top: Tensor) -> Self:
        """For one frame, from `top` down. Both of its sizes are even."""
        spans = sparse_m.shape[2] - top, sparse_m.shape[3] + 0 * top
        return cls(pitch, top, *(2 * (span / (2 * pitch)).ceil().long()[0, 0] for span in spans))

    def positions(self, points: Points) -> tuple[Tensor, Tensor]:
        """Down and across, in cells."""
        return (points.rows - self.top + 0.5) / self.pitch, (points.columns + 0.5) / self.pitch

    def slots(self, points: Points) -> Tensor:
        """Each point's cell, counted along the rows from 1. Slot 0 stands for no point."""
        down, across = (each.long() for each in self.positions(points))
        return (down * self.width + across + 1) * (points.depth_m > 0).long()

    def largest_in(self, slots: Tensor, values: Tensor) -> Tensor:
        """(B, slots): the largest of the values (B, N) that fall into each, or 0."""
        batch, count = slots.shape[0], self.height * self.width + 1
        places = (slots + torch.arange(batch, device=slots.device)[:, None] * count).flatten()
        return (
            values.new_zeros(batch * count)
            .scatter_reduce(0, places, values.flatten(), "amax")
            .view(batch, -1)
        )

    def as_map(self, slots: Tensor) -> Tensor:
        return slots[:, 1:].reshape(-1, 1, self.height, self.width)

    def at_pixels(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """(B, 1, h, w) on the grid as (B, 1, H, W), bilinearly. Its first row goes on above its top."""
        rows, columns = (torch.arange(count, device=maps.device) + 0.5 for count in size)
        maps = _between(maps[:, 0].transpose(1, 2), columns / self.pitch - 0.5)
        return _between(maps.transpose(1, 2), (rows - self.top) / self.pitch - 0.5)[:, None]


def _between(lines: Tensor, positions: Tensor) -> Tensor:
    """(B, n, m) at the fractional lines (B, N), as (B, N, m). Whole lines are the quickest to look up."""
    batch, count, length = lines.shape
    positions = positions.clamp_min(0).minimum(0 * positions + (count - 1))
    starts, lines = torch.arange(batch, device=lines.device)[:, None] * count, lines.reshape(-1, length)
    before, after = (
        lines.index_select(0, (each.long() + starts).flatten())
        for each in (positions.floor(), positions.ceil())
    )
    share = (positions - positions.floor()).reshape(-1, 1)
    return before.addcmul(after - before, share).reshape(batch, -1, length)


def beside(maps: Tensor, axis: int, shift: int) -> tuple[Tensor, Tensor]:
    """The values that far before and after each place; 0 outside."""
    if axis == DOWN:
        padded = F.pad(maps, (0, 0, shift, shift))
        return padded[:, :, : -2 * shift], padded[:, :, 2 * shift :]
    padded = F.pad(maps, (shift, shift))
    return padded[..., : -2 * shift], padded[..., 2 * shift :]


def filtered(
    maps: Tensor, mix: Callable[[Tensor, Tensor, Tensor], Tensor], down: Sequence[int], across: Sequence[int]
) -> Tensor:
    """For each shift, mix every place with the two that far from it."""
    for axis, shifts in ((DOWN, down), (ACROSS, across)):
        for shift in shifts:
            maps = mix(maps, *beside(maps, axis, shift))
    return maps


def blurred(own: Tensor, before: Tensor, after: Tensor) -> Tensor:
    return (before + after).add_(own, alpha=2).div_(4)


def largest(own: Tensor, before: Tensor, after: Tensor) -> Tensor:
    return before.maximum(after).maximum(own)
