"""Spatial propagation: each pixel's depth is mixed, again and again, with that of its neighbours."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Mixer = Callable[[Tensor, Tensor], Tensor]  # Adds to its second map the weighted neighbours in its first
Normalisation = Literal["abs-sum", "abs-sum-star", "tanh-c", "tanh-gamma"]


def square(size: int) -> list[tuple[int, int]]:
    """The offsets within it, but for its centre, in row-major order."""
    steps = range(-(size // 2), size // 2 + 1)
    return [(row, column) for row in steps for column in steps if row or column]


RING = square(3)
NEIGHBOURS = len(RING)


class Ring:
    """Fixed neighbours, as rows and columns: by default the 3x3 ring. Outside the image all is 0."""

    def __init__(self, offsets: Sequence[tuple[int, int]] = RING) -> None:
        self._offsets, self._reach = offsets, max(abs(step) for offset in offsets for step in offset)

    def gather(self, maps: Tensor) -> Tensor:
        """(B, K, H, W): a map of 1 channel at each neighbour, or channel k of K at neighbour k."""
        return torch.cat(self.shifted(maps), dim=1)

    def mixer(self, weights: Tensor) -> Mixer:
        return partial(self._mixed, weights.split(1, dim=1))

    def _mixed(self, weights: tuple[Tensor, ...], maps: Tensor, onto: Tensor) -> Tensor:
        for neighbour, weight in zip(self.shifted(maps), weights, strict=True):
            onto = onto.addcmul(neighbour, weight)
        return onto

    def shifted(self, maps: Tensor) -> list[Tensor]:
        reach = self._reach
        planes = F.pad(maps, (reach,) * 4).split(1, dim=1)
        # Counted from the far end, so that an exported graph need not work out each slice from the size
        span = {step: slice(reach + step, step - reach or None) for step in range(-reach, reach + 1)}
        return [
            planes[k % len(planes)][..., span[row], span[column]]
            for k, (row, column) in enumerate(self._offsets)
        ]


class NonLocal:
    """The ring, moved by `offsets` (B, 16, H, W): pairs of rows and columns, in pixels.

    The deformable convolution of the authors' code serves only as this bilinear gather. The ring's
    `radius` is 1 in the paper.
    """

    def __init__(self, offsets: Tensor, radius: int = 1) -> None:
        height, width = offsets.shape[2:]
        # RING as cells of the 3x3 square. Copying it from the host would wait for a GPU.
        cells = torch.arange(NEIGHBOURS, device=offsets.device)[:, None, None]
        cells = cells + (cells >= NEIGHBOURS // 2).long()
        down, right = offsets.unflatten(1, (NEIGHBOURS, 2)).unbind(2)
        self._rows = down + (radius * (cells // 3 - 1) + torch.arange(height, device=offsets.device)[:, None])
        self._columns = right + (radius * (cells % 3 - 1) + torch.arange(width, device=offsets.device))

    @cached_property
    def _grid(self) -> Tensor:
        height, width = self._rows.shape[2:]
        across, down = (2 * self._columns + 1) / width - 1, (2 * self._rows + 1) / height - 1
        return torch.stack([across, down], -1).flatten(1, 2)

    def gather(self, maps: Tensor) -> Tensor:
        """From (B, 1, H, W), the value at each neighbour as (B, 8, H, W)."""
        return F.grid_sample(maps, self._grid, align_corners=False).view(-1, NEIGHBOURS, *maps.shape[2:])

    def mixer(self, weights: Tensor) -> Mixer:
        if weights.is_cpu and not torch.jit.is_tracing():
            from dcae_core.layers.sparse_product import SparseProduct  # Its SciPy is slow to import.

            product = SparseProduct(self._rows, self._columns, weights)
            return lambda maps, onto: onto + product(maps)
        return lambda maps, onto: onto + (self.gather(maps) * weights).sum(1, keepdim=True)


def to_weights(
    affinities: Tensor, kind: Normalisation, gamma: Tensor | None = None, confidence: Tensor | None = None
) -> Tensor:
    """Squash (B, 8, H, W), multiply by the neighbours' confidence, and bound the sum S of absolute values.

    abs-sum: a / S. abs-sum-star: a / max(S, 1). tanh-c: tanh(a) / 8. tanh-gamma: tanh(a) / gamma / max(S, 1).
    """
    if kind in ("tanh-c", "tanh-gamma"):
        affinities = affinities.tanh() / (NEIGHBOURS if gamma is None else gamma)
    if confidence is not None:
        affinities = affinities * confidence
    if kind == "tanh-c":
        return affinities
    total = affinities.abs().sum(1, keepdim=True) + 1e-4
    return affinities / (total if kind == "abs-sum" else total.clamp_min(1))


def propagate(
    initial_m: Tensor,
    weights: Tensor,
    neighbours: Ring | NonLocal,
    steps: int,
    *,
    measured_m: Tensor | None = None,
    anchored: bool = False,
) -> Tensor:
    """x <- (1 - sum of w) x + sum of w_k x(neighbour k). `anchored` has the initial map in the first term.

    The points of `measured_m` overwrite x before each step.
    """
    weights = weights.contiguous()
    depth_m, own, mix = initial_m, 1 - weights.sum(1, keepdim=True), neighbours.mixer(weights)
    measured = None if measured_m is None else (measured_m > 0, measured_m)
    for _ in range(steps):
        if measured:
            depth_m = torch.where(*measured, depth_m)
        depth_m = mix(depth_m, own * (initial_m if anchored else depth_m))
    return depth_m
