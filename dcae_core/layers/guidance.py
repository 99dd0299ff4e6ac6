"""Image guidance: a loss that draws some of a network's features toward the camera image."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.layers.unet import convolution
from dcae_core.settings import Settings

# Features are compared with the image in its own units, 0-255, as `_GAIN * feature + TYPICAL_GREY`. The
# offset spares a network from spending its first steps on the mean brightness.
_GAIN, TYPICAL_GREY = 4.0, 96.0
_CNN_WIDTH = 16
# The curve of the share of the image's contrast that a learned mapping keeps. 0.02 is about a grey level.
MAPPING_CONTRAST, CONSTANT_BELOW = "mapping/contrast", 0.02


class GuidanceConfig(Settings):
    weight: float = Field(0.1, ge=0)
    """The paper's w_r. At 0 the auto-encoder is unguided, and needs no image."""
    norm: Literal[1, 2] = 1
    """L1 or L2, which is the paper's gamma."""
    source: Literal["grey", "rgb", "cnn"] = "grey"
    """What guides: the grey image, the RGB image, or three learned layers on the grey one."""
    position: Literal["encoder", "latent", "decoder", "output"] = "latent"
    """Which features are guided."""

    def channels(self, latent_channels: int) -> int:
        """How many features are guided."""
        return {"grey": 1, "rgb": 3, "cnn": latent_channels}[self.source]


def as_features(image: Tensor) -> Tensor:
    """The features whose guidance loss against this image is 0."""
    return (image.float() - TYPICAL_GREY) / _GAIN


class Guidance(nn.Module):
    """w_r * mean |phi(image) - features|^gamma, with phi(image) averaged down to the features' size.

    The latent's first channels are compared as they are. Elsewhere a 1x1 convolution reads the features,
    since those layers have more channels than the image.
    """

    def __init__(self, config: GuidanceConfig, feature_channels: int, latent_channels: int) -> None:
        super().__init__()
        self.config, self.channels = config, config.channels(latent_channels)
        self.reader = None if config.position == "latent" else nn.Conv2d(feature_channels, self.channels, 1)
        self.mapping = None
        if config.source == "cnn":
            last = nn.Conv2d(_CNN_WIDTH, self.channels, 3, padding=1)
            self.mapping = nn.Sequential(
                convolution(1, _CNN_WIDTH), convolution(_CNN_WIDTH, _CNN_WIDTH), last
            )

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        guided = features[:, : self.channels] if self.reader is None else self.reader(features)
        target = as_features(image)
        if self.mapping is not None:
            target = self.mapping(target).float()
        if target.shape != guided.shape:
            target = F.adaptive_avg_pool2d(target, (guided.shape[2], guided.shape[3]))
        return self.config.weight * (_GAIN * (guided.float() - target)).abs().pow(self.config.norm).mean()

    def diagnostics(self, image: Tensor) -> dict[str, float]:
        """The share of the image's contrast that a CNN mapping keeps.

        At 0 it is a constant, and guides nothing. The loss is lowest there, as both its sides are learned.
        """
        if self.mapping is None:
            return {}
        features = as_features(image)
        # The padding shows in the outer 3 pixels even of a constant mapping.
        mapped, given = (
            maps[..., 3:-3, 3:-3].std((2, 3)).mean().item() for maps in (self.mapping(features), features)
        )
        return {MAPPING_CONTRAST: mapped / given} if given else {}
