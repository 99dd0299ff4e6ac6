"""ScaffFusion (Wong, Cicek and Soatto, 2021).

ScaffNet learns from simulated scenes to complete the points alone. It is then frozen, and FusionNet learns
from real frames, without labels, to scale and shift that depth by the image.
"""

import math
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from dcae_core.batch import Batch, Prediction, masked_means
from dcae_core.layers.photometric import colour_errors, seen_from_here
from dcae_core.layers.stems import TYPICAL_M
from dcae_core.layers.vgg import Decoder, TwoBranches, conv_relu, repeated, vgg
from dcae_core.layers.windows import maxima, without_outliers
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig

_POOLS, _RATIO_WINDOW, _WILDEST_RATIO = (5, 7, 9, 11), 5, 5
_SCALES = (0.25, 4)
_ALIGNED_BELOW = 0.4  # The colour error above which the poses are too poor to judge the prior by
_LEAST_M = 0.01


class ScaffFusionConfig(NarrowableConfig):
    name: Literal["scafffusion"] = "scafffusion"
    stage: Literal["scaffnet", "fusion"] = "fusion"
    """`scaffnet` is the first stage alone. Without an `init`, `fusion` has that trained first."""
    prior_weight: float = Field(0.1, ge=0)
    """The weight of the distance from ScaffNet's depth, where that explains the images better."""
    typical_depth_m: float = Field(TYPICAL_M, gt=0)
    """The unit in which the networks read depth, and the depth that ScaffNet starts at."""

    @property
    def inference_image(self) -> ImageKind | None:
        return "rgb" if self.stage == "fusion" else None

    @property
    def first_stage(self) -> dict[str, Any] | None:
        changes: dict[str, Any] = {
            "method.stage": "scaffnet",
            "data.target": "truth",
            "loss.depth_norm": "relative",
        }
        changes |= {"data.thinned_share": 0.8}  # A real LiDAR leaves wider gaps than the simulated one.
        return changes if self.stage == "fusion" else None

    @property
    def idle_settings(self) -> dict[str, str]:
        return {} if self.stage == "fusion" else {"prior_weight": "method.stage is scaffnet"}


class _ScaffNet(nn.Module):
    def __init__(self, config: ScaffFusionConfig) -> None:
        super().__init__()
        self._unit_m, width = config.typical_depth_m, config.channels(32)
        widths = [config.channels(each) for each in (32, 64, 96, 128, 196)]
        self.pyramid = nn.Sequential(
            *(conv_relu(each, width, size=1) for each in (2 + 2 * len(_POOLS), width, width))
        )
        self.encoder = vgg(width, widths)
        self.decoder = Decoder([0, *widths], map(config.channels, (128, 96, 64, 64, 32)), 1)

    def forward(self, sparse_m: Tensor) -> Tensor:
        points = torch.cat([sparse_m / self._unit_m, sparse_m.sign()], dim=1)
        pooled = torch.cat([points, maxima(points, _POOLS)], dim=1).contiguous(
            memory_format=torch.channels_last
        )
        return self._unit_m * (1 + self.decoder([sparse_m, *self.encoder(self.pyramid(pooled))]))


class ScaffFusion(Method):
    """depth = alpha * prior + beta, where the prior is ScaffNet's depth, fitted to the points."""

    Config = ScaffFusionConfig
    config: ScaffFusionConfig

    def __init__(self, config: ScaffFusionConfig) -> None:
        super().__init__(config)
        self.scaffnet = _ScaffNet(config).requires_grad_(config.stage == "scaffnet")
        if config.stage == "fusion":
            self.encoder = TwoBranches(vgg, 2, config.channels)
            widths = map(config.channels, (256, 128, 64, 64))
            self.decoder = Decoder(self.encoder.widths, widths, 2, merges_last=False)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        depth_m, maps = self.scaffnet(sparse_m), {}
        if self.config.stage == "fusion":
            points_m, (low, high) = without_outliers(sparse_m), _SCALES
            maps["prior"] = prior_m = _fitted(depth_m.clamp_min(_LEAST_M), points_m)
            depths = torch.cat([prior_m, points_m], dim=1) / self.config.typical_depth_m
            scale, shift_m = repeated(self.decoder(self.encoder(image, depths)), sparse_m).split(1, dim=1)
            scale = low + (high - low) * (scale + math.log((1 - low) / (high - 1))).sigmoid()  # From 1
            depth_m = scale * prior_m + shift_m
        return Prediction(depth_m if self.training else depth_m.clamp_min(0), maps=maps)

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        other, prior_m = batch.previous or batch.stereo, prediction.maps.get("prior")
        if prior_m is None or other is None or batch.image is None or not self.config.prior_weight:
            return {}
        with torch.no_grad():
            (ours, counted), (priors, _) = (
                seen_from_here(other, each, batch) for each in (prediction.depth_m, prior_m)
            )
            ours, priors = (
                colour_errors(each, batch.image / 255).sum(1, keepdim=True) for each in (ours, priors)
            )
            aligned = 2 * masked_means(ours, counted) < _ALIGNED_BELOW  # The limit is for two neighbours.
            trusted = (priors < ours) & counted & aligned[:, None, None, None]
        return {"prior": self.config.prior_weight * ((prediction.depth_m - prior_m).abs() * trusted).mean()}


def _fitted(depth_m: Tensor, points_m: Tensor) -> Tensor:
    """Scaled by the largest ratio of a point to it within 2 pixels, with the points themselves in place."""
    ratios = points_m / depth_m
    ratios = maxima(ratios.masked_fill(ratios > _WILDEST_RATIO, 1), [_RATIO_WINDOW])
    return torch.where(points_m > 0, points_m, depth_m * ratios.masked_fill(ratios == 0, 1))
