"""The training objective."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Batch, masked_means
from dcae_core.config import DepthNorm, LossConfig
from dcae_core.data.colours import LUMA
from dcae_core.layers.photometric import edge_aware_smoothness
from dcae_core.layers.warp import warp
from dcae_core.methods.base import Method, predict
from dcae_core.view_losses import ViewLosses

_PHOTOMETRIC_STRIDES = (2, 4, 8, 16, 32)
_RMS_WEIGHT = 0.4


def depth_loss(depth_m: Tensor, batch: Batch, norm: DepthNorm) -> Tensor:
    if norm != "1+rms":
        return batch.mean_on_target(depth_errors(depth_m, batch.target_m, norm))
    # As the scores are: a crop with wild errors counts by their root, and does not drown the others.
    squares = masked_means(depth_errors(depth_m, batch.target_m, 2), batch.target_m > 0)
    return depth_loss(depth_m, batch, 1) + _RMS_WEIGHT * (squares + 1e-12).sqrt().mean()


def depth_errors(
    depth_m: Tensor, target_m: Tensor, norm: Literal[1, 2, "1+2", "huber", "relative"]
) -> Tensor:
    """At each pixel, and 0 where there is no target."""
    error_m = (depth_m - target_m) * (target_m > 0)
    if norm == "huber":
        return F.smooth_l1_loss(error_m, torch.zeros_like(error_m), reduction="none")
    if norm == "relative":
        return error_m.abs() / target_m.masked_fill(target_m == 0, 1)
    return error_m.abs() + error_m.square() if norm == "1+2" else error_m.abs().pow(norm)


def smoothness_loss(depth_m: Tensor) -> Tensor:
    """Mean over inner pixels of |2D - D(left) - D(right)| + |2D - D(above) - D(below)|."""
    across, down = depth_m[..., 1:-1, :].diff(n=2, dim=3), depth_m[..., 1:-1].diff(n=2, dim=2)
    return (across.abs() + down.abs()).mean()


def photometric_loss(
    depth_m: Tensor, image: Tensor, neighbour: Tensor, projection: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """The sum over strides s of P_s / s, and the share of the pixels that count in it at stride 2.

    P_s is the mean of |image - warped neighbour|, summed over the colours in 0-255, on maps averaged down s
    times. A pixel counts if it lands in the neighbour, by the share of it that is `allowed`.
    """
    maps = [depth_m, image.float(), neighbour.float(), allowed.float()]
    terms, shares = [], []
    for stride in (stride for stride in _PHOTOMETRIC_STRIDES if stride <= min(depth_m.shape[2:])):
        maps = [F.avg_pool2d(each, 2) for each in maps]
        warped, inside = warp(maps[2], maps[0], projection, stride)
        weights = maps[3] * inside
        terms.append(masked_means((warped - maps[1]).abs(), weights).mean() / stride)
        shares.append(weights.mean())
    return torch.stack(terms).sum(), shares[0]


class Objective(nn.Module):
    """A method and its loss terms as one module, so that DDP also sees parameters that only a loss uses."""

    def __init__(self, method: Method, config: LossConfig) -> None:
        super().__init__()
        self.method, self.config, self.views = method, config, ViewLosses(config)

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The weighted terms to sum, and further values for the curve."""
        batch = self.views.with_poses(batch)
        config, own = self.config, self.as_method_reads(batch)
        prediction = predict(self.method, own.sparse_m, own.image, own.intrinsics)
        depth_m, watched = prediction.depth_m, dict[str, Tensor]()
        terms = {"depth": config.depth_weight * depth_loss(depth_m, batch, config.depth_norm)}
        if config.views:
            between, watched = self.views(depth_m, batch)
            terms |= between
        if config.edge_smoothness_weight and batch.image is not None:
            roughness = edge_aware_smoothness(depth_m, batch.image / 255)
            terms["edge_smoothness"] = config.edge_smoothness_weight * roughness
        if config.smoothness_weight:
            terms["smoothness"] = config.smoothness_weight * smoothness_loss(depth_m)
        if batch.photometric is not None and batch.image is not None:
            seen = batch.photometric
            allowed = (batch.target_m == 0) & batch.in_frame
            loss, share = photometric_loss(depth_m, batch.image, seen.image, seen.projection, allowed)
            terms["photometric"] = config.photometric_weight * loss
            watched |= {"photometric/valid_share": share, "photometric/pose_failures": seen.failures.mean()}
        with torch.no_grad():
            watched |= self.method.watched(prediction, own)
        return self.method.losses(prediction, own, terms), watched

    def as_method_reads(self, batch: Batch) -> Batch:
        """A photometric loss has colours loaded, also for a method that takes grey."""
        if batch.image is None or batch.image.shape[1] == 1 or self.method.config.training_image != "grey":
            return batch
        others = {kind: getattr(batch, kind) for kind in self.method.config.training_frames}
        others = {kind: replace(other, image=_grey(other.image)) for kind, other in others.items()}
        return replace(batch, image=_grey(batch.image), **others)


def _grey(image: Tensor) -> Tensor:
    red, green, blue = (weight * colour for weight, colour in zip(LUMA, image.split(1, 1), strict=True))
    return (red + green + blue).round().byte()
