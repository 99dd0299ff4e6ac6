"""Image guidance: a loss that draws some of a network's features toward the camera image."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.layers.unet import convolution
from dcae_core.settings import Settings

# Features are compared with the image in its own units, 0-255, as `gain * feature + TYPICAL_GREY`. The
# offset spares a network from spending its first steps on the mean brightness.
TYPICAL_GREY = 96.0
_CNN_WIDTH = 16
# The curve of the share of the image's contrast that a learned mapping keeps. 0.02 is about a grey level.
MAPPING_CONTRAST, CONSTANT_BELOW = "mapping/contrast", 0.02
# The curve of the guided features' correlation with the image. At 0.2 they share 4% of their variance.
RESEMBLANCE, UNLIKE_BELOW = "guidance/correlation", 0.2


class GuidanceConfig(Settings):
    weight: float = Field(0.1, ge=0)
    """The paper's w_r. At 0 the auto-encoder is unguided, and needs no image."""
    norm: Literal[1, 2] = 1
    """L1 or L2, which is the paper's gamma."""
    source: Literal["grey", "rgb", "cnn"] = "grey"
    """What guides: the grey image, the RGB image, or three learned layers on the grey one."""
    position: Literal["encoder", "latent", "decoder", "output"] = "latent"
    """Which features are guided."""
    gain: float = Field(4, gt=0)
    """The grey levels that one unit of a guided feature stands for."""

    def channels(self, latent_channels: int) -> int:
        """How many features are guided."""
        return {"grey": 1, "rgb": 3, "cnn": latent_channels}[self.source]

    def as_features(self, image: Tensor) -> Tensor:
        """The features whose guidance loss against this image is 0."""
        return (image.float() - TYPICAL_GREY) / self.gain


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
        guided, target = self._sides(features, image)
        return self.config.weight * (self.config.gain * (guided - target)).abs().pow(self.config.norm).mean()

    def resemblance(self, features: Tensor, image: Tensor) -> Tensor:
        """Pearson's correlation between the loss's two sides within each sample, averaged."""
        guided, target = (side.flatten(2) for side in self._sides(features, image))
        guided, target = (side - side.mean(2, keepdim=True) for side in (guided, target))
        return F.cosine_similarity(guided, target, dim=2).mean()

    def _sides(self, features: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        guided = features[:, : self.channels] if self.reader is None else self.reader(features)
        target = self.config.as_features(image)
        if self.mapping is not None:
            target = self.mapping(target).float()
        if target.shape != guided.shape:
            target = F.adaptive_avg_pool2d(target, (guided.shape[2], guided.shape[3]))
        return guided.float(), target

    def diagnostics(self, image: Tensor) -> dict[str, float]:
        """The share of the image's contrast that a CNN mapping keeps.

        At 0 it is a constant, and guides nothing. The loss is lowest there, as both its sides are learned.
        """
        if self.mapping is None:
            return {}
        features = self.config.as_features(image)
        # The padding shows in the outer 3 pixels even of a constant mapping.
        mapped, given = (
            maps[..., 3:-3, 3:-3].std((2, 3)).mean().item() for maps in (self.mapping(features), features)
        )
        return {MAPPING_CONTRAST: mapped / given} if given else {}
