"""What every method provides."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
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
    def reads_points(self) -> bool:
        return True

    @property
    def copies_points(self) -> bool:
        """Whether its output has the input's points before any training."""
        return False

    @property
    def inputs(self) -> str:
        """What it needs at inference, in words."""
        image = {"grey": ["grey"], "rgb": ["RGB"], None: []}[self.inference_image]
        return " + ".join(image + ["depth"] * self.reads_points)

    @property
    def imagenet_weights(self) -> str | None:
        """The name or file of the weights that `Method.load_imagenet` is to get before training."""
        return None

    @property
    def baselines(self) -> dict[str, "MethodConfig"]:
        """Methods that this one is built on, and must beat to have learned anything."""
        return {}

    @property
    def idle_settings(self) -> dict[str, str]:
        """Its dotted keys that have no effect, given its other settings, each with the reason."""
        return {}

    def with_image_latent(self) -> "MethodConfig":
        """The same weights, with the image where the latent was."""
        raise ValueError(
            f"evaluation.latent is for the auto-encoder, and {self.name} has no latent to replace"
        )


class NarrowableConfig(MethodConfig):
    narrowing: int = Field(1, ge=1, le=16)
    """What every layer's channels are divided by, for runs on a CPU."""

    def channels(self, at_full_size: int) -> int:
        return max(at_full_size // self.narrowing, 2)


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

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        raise NotImplementedError

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


class FrameByFrame(Method):
    """A method without training that works on one frame's arrays, on the host."""

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        frames = [
            self.complete(frame, None if image is None else image[at].cpu())
            for at, frame in enumerate(sparse_m[:, 0].cpu().numpy())
        ]
        return Prediction(torch.from_numpy(np.stack(frames))[:, None].to(sparse_m.device))

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        """From float32 (H, W), which it must leave as it is, and uint8 (C, H, W)."""
        raise NotImplementedError
