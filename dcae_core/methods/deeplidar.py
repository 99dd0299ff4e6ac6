"""After DeepLiDAR (Qiu and others, 2019): it blends a depth from colour and one from surface normals."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers import stems
from dcae_core.layers.camera import normal_loss
from dcae_core.layers.regressor import RGBD_FEATURES, Regressor, rgbd_features
from dcae_core.layers.resnet import Depth
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig


class DeepLidarConfig(NarrowableConfig):
    name: Literal["deeplidar"] = "deeplidar"
    reconstruction: ClassVar[bool] = True
    resnet: Depth = 34
    """The depth of the three ResNet encoders."""
    path_weight: float = Field(0.3, ge=0)
    """The weight of each path's own mean squared error."""
    normal_weight: float = Field(0.1, gt=0)
    """The weight of the normals' cosine loss."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"

    @property
    def trains_with_intrinsics(self) -> bool:
        return True


class DeepLidar(Method):
    Config = DeepLidarConfig
    config: DeepLidarConfig

    def __init__(self, config: DeepLidarConfig) -> None:
        super().__init__(config)
        size = config.channels(64), config.resnet
        self.normals, self.colour_path = (
            Regressor(RGBD_FEATURES, 3, *size),
            Regressor(RGBD_FEATURES, 3, *size),
        )
        self.normal_path = Regressor(3 + stems.RAW_FEATURES + 1, 2, *size)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        features = rgbd_features(sparse_m, image)
        normals = F.normalize(self.normals(features), dim=1, eps=1e-3)
        by_colour, colour_score, trust = self.colour_path(features).split(1, dim=1)
        # Only their own loss trains the normals, as if their network had been trained first and frozen.
        given = torch.cat([normals.detach(), features[:, 3:], trust.sigmoid()], dim=1)
        by_normals, normal_score = self.normal_path(given).split(1, dim=1)
        paths_m = stems.to_depth_m(torch.cat([by_colour, by_normals], dim=1), sparse_m)
        share = (colour_score - normal_score).sigmoid()
        depth_m = share * paths_m[:, :1] + (1 - share) * paths_m[:, 1:]
        return Prediction(depth_m, maps={"colour_share": share, "_normals": normals, "_paths_m": paths_m})

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        config, maps = self.config, prediction.maps
        return {
            "paths": config.path_weight * batch.mean_on_target((maps["_paths_m"] - batch.target_m).square()),
            "normals": config.normal_weight * normal_loss(maps["_normals"], batch.target_m, batch.intrinsics),
        }
