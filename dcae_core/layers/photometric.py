"""Comparing an image with another frame's, warped onto it. Images are (B, 3, H, W) in 0-1."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, OtherFrame
from dcae_core.layers.warp import projection_between, warp

_C1, _C2 = 0.01**2, 0.03**2


def seen_from_here(other: OtherFrame, depth_m: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The other frame's image at this crop's pixels, and the mask of those for which it has one."""
    assert other.image is not None and other.pose is not None
    projection = projection_between(batch.intrinsics, other.pose, other.intrinsics)
    warped, inside = warp(other.image / 255, depth_m, projection)
    return warped, inside & other.found[:, None, None, None] & batch.in_frame


def colour_errors(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs()


def structure_errors(first: Tensor, second: Tensor) -> Tensor:
    """(1 - SSIM) / 2 on 3x3 windows, for each colour. The outermost pixels take their neighbours'."""
    a, b = _window_means(first), _window_means(second)
    variances = _window_means(first * first + second * second) - a * a - b * b
    covariance = _window_means(first * second) - a * b
    ssim = (2 * a * b + _C1) * (2 * covariance + _C2) / ((a * a + b * b + _C1) * (variances + _C2))
    return F.pad(((1 - ssim) / 2).clamp(0, 1), (1, 1, 1, 1), mode="replicate")


def _window_means(maps: Tensor) -> Tensor:
    rows = maps[:, :, :-2] + maps[:, :, 1:-1] + maps[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def edge_aware_smoothness(depth_m: Tensor, image: Tensor) -> Tensor:
    """The mean of |dD| exp(-mean over the colours of |dI|), across plus down."""
    terms = [
        (depth_m.diff(dim=axis).abs() * (-image.diff(dim=axis).abs().mean(1, keepdim=True)).exp()).mean()
        for axis in (2, 3)
    ]
    return torch.add(*terms)
