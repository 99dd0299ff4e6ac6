"""After DepthNormal (Xu and others, 2019): diffusing each pixel's plane, which is constant on a surface."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers import stems
from dcae_core.layers.camera import normal_loss, rays
from dcae_core.layers.propagation import NEIGHBOURS, Ring
from dcae_core.layers.regressor import RGBD_FEATURES, Regressor, rgbd_features
from dcae_core.layers.resnet import Depth
from dcae_core.methods.base import ImageKind, Method, NarrowableConfig

_FEATURES = 4
_GRAZING = 0.02  # The least cosine between a ray and its normal, by which the plane's distance is divided


class DepthNormalConfig(NarrowableConfig):
    name: Literal["depth-normal"] = "depth-normal"
    reconstruction: ClassVar[bool] = True
    resnet: Depth = 34
    """The depth of the ResNet encoder."""
    steps: int = Field(8, ge=1, le=200)
    """The number of diffusion steps."""
    coarse_weight: float = Field(1, ge=0)
    """The weight of the mean squared error of the depth before diffusion."""
    normal_weight: float = Field(1, ge=0)
    """The weight of the normals' cosine loss."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"

    @property
    def needs_intrinsics(self) -> bool:
        return True


class DepthNormal(Method):
    """The plane's distance from the camera is P = D (N . ray). It is mixed with the points', and diffused."""

    Config = DepthNormalConfig
    config: DepthNormalConfig

    def __init__(self, config: DepthNormalConfig) -> None:
        super().__init__(config)
        self.network = Regressor(RGBD_FEATURES, 5 + _FEATURES, config.channels(64), config.resnet)
        self.network.head.get_parameter("bias").detach()[3] = 1  # Every surface starts facing the camera.

    def forward(
        self, sparse_m: Tensor, image: Tensor | None = None, *, intrinsics: Tensor | None = None
    ) -> Prediction:
        if intrinsics is None:
            raise ValueError("depth-normal needs the intrinsics")
        outputs = self.network(rgbd_features(sparse_m, image)).contiguous()
        code, normals, trust, features = outputs.split([1, 3, 1, _FEATURES], dim=1)
        coarse_m, normals = stems.to_depth_m(code, sparse_m), F.normalize(normals, dim=1, eps=1e-3)
        facing = ((normals * rays(intrinsics, sparse_m)).sum(1, keepdim=True).square() + _GRAZING**2).sqrt()

        ring, trust = Ring(), trust.sigmoid() * sparse_m.sign()
        unlike = torch.stack([(ring.gather(each) - each).square() for each in features.split(1, dim=1)]).sum(
            0
        )
        conductance = (-unlike).exp() * ring.gather(torch.ones_like(sparse_m)) / (NEIGHBOURS + 1)
        mix, own = ring.mixer(conductance), 1 - conductance.sum(1, keepdim=True)
        plane_m, measured_m = coarse_m * facing, sparse_m * facing
        for _ in range(self.config.steps):
            plane_m = plane_m.lerp(measured_m, trust)
            plane_m = mix(plane_m, own * plane_m)
        return Prediction(plane_m / facing, maps={"coarse": coarse_m, "_normals": normals})

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        config, maps = self.config, prediction.maps
        return {
            "coarse": config.coarse_weight * batch.mean_on_target((maps["coarse"] - batch.target_m).square()),
            "normals": config.normal_weight * normal_loss(maps["_normals"], batch.target_m, batch.intrinsics),
        }
