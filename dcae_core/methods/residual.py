"""What the methods on a ResNet share."""

from collections.abc import Mapping

from pydantic import Field
from torch import Tensor

from dcae_core.layers.resnet import Depth, ResUNet
from dcae_core.methods.base import Method, NarrowableConfig


class ResidualConfig(NarrowableConfig):
    resnet: Depth = 34
    """The depth of the ResNet encoder."""
    pretrained: str | None = Field(None, min_length=1)
    """ImageNet weights for the encoder: a name on Hugging Face, or a file."""

    @property
    def imagenet_weights(self) -> str | None:
        return self.pretrained


class Residual(Method):
    body: ResUNet

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        self.body.load_imagenet(weights)
