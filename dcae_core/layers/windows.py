"""The nearest and the farthest point in a square around each pixel. A window without points gives 0."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dcae_core.layers.grid import filtered, largest

OUTLIER_M, _OUTLIER_WINDOW = 1.5, 7
_TINY = 1e-6


def maxima(maps: Tensor, sizes: Sequence[int]) -> Tensor:
    """Of values from 0 up, for each of the rising odd sizes, joined along the channels."""
    found, reached = [], 1
    for size in sizes:  # Each window grows from the last, which is several times quicker than pooling.
        shifts = [1] * ((size - reached) // 2)
        maps, reached = filtered(maps, largest, shifts, shifts), size
        found.append(maps)
    return torch.cat(found, dim=1)


def minima(sparse_m: Tensor, sizes: Sequence[int]) -> Tensor:
    nearness = maxima(sparse_m.sign() / sparse_m.clamp_min(_TINY), sizes)
    return nearness.sign() / nearness.clamp_min(_TINY)


def without_outliers(sparse_m: Tensor) -> Tensor:
    """Drops each point that is over 1.5 m behind another within 3 pixels."""
    # The margin keeps a point that lies exactly on the limit, however the reciprocals round.
    return sparse_m * (sparse_m <= minima(sparse_m, [_OUTLIER_WINDOW]) + OUTLIER_M + 1e-3)
