"""How sparse depth enters the auto-encoder, and how depth leaves it.

Inside, depth d is the code log(d / 16 m): near 0 in a street, and equally precise at every distance.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dcae_core.layers.fill import nearest_surfaces, pyramid_fill

TYPICAL_M, _NEAREST_M, _FARTHEST_M = 16.0, 0.1, 256.0
RAW_FEATURES, FILLED_FEATURES, ALTERNATIVES = 3, 5, 3


def to_code(depth_m: Tensor) -> Tensor:
    return (depth_m.masked_fill(depth_m <= 0, _NEAREST_M) / TYPICAL_M).log_()


def to_depth_m(code: Tensor, sparse_m: Tensor | None = None) -> Tensor:
    """Within 0.1 m to 256 m, or as far beyond those as the points of each sample's input reach."""
    if sparse_m is None:
        return (
            TYPICAL_M * code.clamp(math.log(_NEAREST_M / TYPICAL_M), math.log(_FARTHEST_M / TYPICAL_M)).exp()
        )
    points_m = sparse_m.masked_fill(sparse_m <= 0, _NEAREST_M)
    low = to_code(points_m.amin((2, 3), keepdim=True).clamp_max(_NEAREST_M))
    high = to_code(points_m.amax((2, 3), keepdim=True).clamp_min(_FARTHEST_M))
    return TYPICAL_M * code.maximum(low).minimum(high).exp()


@dataclass(frozen=True)
class Stem:
    features: Tensor  # (B, C, H, W)
    fill: Tensor | None = None  # (B, 1, H, W) code
    alternatives: Tensor | None = None  # (B, 3, H, W): other fills, as codes less `fill`


def raw_stem(sparse_m: Tensor) -> Stem:
    """The points twice, and their mask. Empty is 0, so max-pooling keeps a cell's nearest and farthest."""
    measured, code = sparse_m.sign(), to_code(sparse_m)
    nearness = (math.log(_FARTHEST_M / TYPICAL_M) - code).clamp_min(0) / 2
    farness = (code + 2).clamp_min(0) / 2
    return Stem(torch.cat([nearness * measured, measured, farness * measured], dim=1))


def filled_stem(sparse_m: Tensor) -> Stem:
    """The pyramid fill, and fills of the nearest surface, which suit the edges that the LiDAR saw past."""
    codes = to_code(pyramid_fill(torch.cat([sparse_m, nearest_surfaces(sparse_m)], dim=1)))
    fill, alternatives = codes[:, :1], codes[:, 1:] - codes[:, :1]
    return Stem(torch.cat([fill, sparse_m.sign(), -4 * alternatives], dim=1), fill, alternatives)


# Each stem by its name in a config, with the number of its features
BY_NAME = {"raw": (raw_stem, RAW_FEATURES), "filled": (filled_stem, FILLED_FEATURES)}
