"""What every method provides."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from dcae_core.batch import Batch, Prediction
from dcae_core.evaluation import EvaluationConfig
from dcae_core.settings import Settings

ImageKind = Literal["grey", "rgb"]
OtherKind = Literal["previous", "next", "stereo"]


@dataclass(frozen=True)
class ParameterGroup:
    parameters: Iterable[nn.Parameter]
    rate_factor: float = 1  # On the schedule's learning rate
    weight_decay: float | None = None  # In place of the optimiser's


class MethodConfig(Settings):
    name: str
    learned: ClassVar[bool] = True
    reconstruction: ClassVar[bool] = False  # Whether it stands for a method whose details are not public
    Evaluation: ClassVar[type[EvaluationConfig]] = EvaluationConfig

    @property
    def inference_image(self) -> ImageKind | None:
        """The image that the forward pass reads."""
        return None

    @property
    def training_image(self) -> ImageKind | None:
        """The image that the forward pass or a loss reads."""
        return self.inference_image

    @property
    def needs_intrinsics(self) -> bool:
        """Whether the forward pass takes `intrinsics`, in training and at inference."""
        return False

    @property
    def trains_with_intrinsics(self) -> bool:
        """Whether the forward pass or a loss reads them."""
        return self.needs_intrinsics

    @property
    def first_stage(self) -> dict[str, Any] | None:
        """If a training on simulated scenes must come first: its changes to the default settings."""
        return None

    @property
    def indoor_fault(self) -> str | None:
        """Why it does not suit depths as near as a room's, with the cure."""
        return None

    @property
    def training_frames(self) -> Collection[OtherKind]:
        """The other frames that its losses read from the batch."""
        return ()

    @property
    def needs_poses(self) -> bool:
        """Whether those frames are to come with the camera's motion to them."""
        return False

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
        needs = {"depth": self.reads_points, "intrinsics": self.needs_intrinsics}
        return " + ".join(image + [name for name in needs if needs[name]])

    @property
    def imagenet_weights(self) -> str | None:
        """The name or file of the weights that `Method.load_imagenet` is to get before training."""
        return None

    @property
    def baselines(self) -> dict[str, MethodConfig]:
        """Methods that this one is built on, and must beat to have learned anything."""
        return {}

    @property
    def idle_settings(self) -> dict[str, str]:
        """Its dotted keys that have no effect, given its other settings, each with the reason."""
        return {}

    def untrained(self) -> MethodConfig:
        """One with the same first predictions. Variants that share it share their untrained row's scores."""
        return self

    def scored_with(self, evaluation: EvaluationConfig) -> MethodConfig:
        """What the trained weights are put in, under the settings that its `Evaluation` adds."""
        return self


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
        """Complete (B, 1, H, W) metres of any size. `image` is given only if `inference_image` asks.

        With `needs_intrinsics`, it must also take the keyword `intrinsics`: (B, 4) of fx, fy, cx and cy.
        """
        raise NotImplementedError

    def losses(self, prediction: Prediction, batch: Batch, standard: dict[str, Tensor]) -> dict[str, Tensor]:
        """All the terms to sum. `standard` has those that the `loss.*` settings describe."""
        return standard | self.extra_losses(prediction, batch)

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """Weighted terms to add to the depth loss, each a mean over the batch's samples."""
        return {}

    def watched(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """Further values for the curve, taken at each step, each a mean over the batch's samples."""
        return {}

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        """Further values for the curve, taken at each validation."""
        return {}

    def flags(self, last: Mapping[str, float]) -> dict[str, bool]:
        """Faults for the table to flag, judged from the last value of each curve."""
        return {}

    def parameter_groups(self) -> list[ParameterGroup]:
        """Parameters that the optimiser treats differently from the rest."""
        return []

    def load_imagenet(self, weights: Mapping[str, Tensor]) -> None:
        raise NotImplementedError

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def predict(method: Method, sparse_m: Tensor, image: Tensor | None, intrinsics: Tensor | None) -> Prediction:
    """Call a method with what it asks for, and nothing else."""
    further = {"intrinsics": intrinsics} if method.config.needs_intrinsics else {}
    return method(sparse_m, image if method.config.inference_image else None, **further)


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
