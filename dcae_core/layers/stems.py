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
    return (depth_m.clamp(_NEAREST_M, _FARTHEST_M) / TYPICAL_M).log_()


def to_depth_m(code: Tensor) -> Tensor:
    return TYPICAL_M * code.clamp(math.log(_NEAREST_M / TYPICAL_M), math.log(_FARTHEST_M / TYPICAL_M)).exp()


@dataclass(frozen=True)
class Stem:
    features: Tensor  # (B, C, H, W)
    fill: Tensor | None = None  # (B, 1, H, W) code
    alternatives: Tensor | None = None  # (B, 3, H, W): other fills, as codes less `fill`


def raw_stem(sparse_m: Tensor) -> Stem:
    """The points twice, and their mask. Empty is 0, so max-pooling keeps a cell's nearest and farthest."""
    measured, code = sparse_m.sign(), to_code(sparse_m)
    nearness, farness = (math.log(_FARTHEST_M / TYPICAL_M) - code) / 2, (code + 2).clamp_min(0) / 2
    return Stem(torch.cat([nearness * measured, measured, farness * measured], dim=1))


def filled_stem(sparse_m: Tensor) -> Stem:
    """The pyramid fill, and fills of the nearest surface, which suit the edges that the LiDAR saw past."""
    codes = to_code(pyramid_fill(torch.cat([sparse_m, nearest_surfaces(sparse_m)], dim=1)))
    fill, alternatives = codes[:, :1], codes[:, 1:] - codes[:, :1]
    return Stem(torch.cat([fill, sparse_m.sign(), -4 * alternatives], dim=1), fill, alternatives)
