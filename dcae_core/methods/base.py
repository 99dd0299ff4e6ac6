"""What every method provides."""

from typing import ClassVar, Literal

from torch import Tensor, nn

from dcae_core.batch import Batch, Prediction
from dcae_core.settings import Settings

ImageKind = Literal["grey", "rgb"]


class MethodConfig(Settings):
    name: str
    learned: ClassVar[bool] = True

    @property
    def inference_image(self) -> ImageKind | None:
        """The image that the forward pass reads."""
        return None

    @property
    def training_image(self) -> ImageKind | None:
        """The image that the forward pass or a loss reads."""
        return self.inference_image

    @property
    def baselines(self) -> dict[str, "MethodConfig"]:
        """Methods that this one is built on, and must beat to have learned anything."""
        return {}

    def with_image_latent(self) -> "MethodConfig":
        """The same weights, with the image where the latent was."""
        raise ValueError(
            f"evaluation.latent is for the auto-encoder, and {self.name} has no latent to replace"
        )


class Method(nn.Module):
    Config: ClassVar[type[MethodConfig]]

    def __init__(self, config: MethodConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        """Complete (B, 1, H, W) metres of any size. `image` is given only if `inference_image` asks."""
        raise NotImplementedError

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """Weighted terms to add to the depth loss, each a mean over the batch's samples."""
        return {}

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        """Further values for the curve, taken at each validation."""
        return {}

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())
