"""What VOICED and KBNet share: an RGB image at inference, and a depth that a sigmoid keeps within bounds."""

import math
from typing import Self

from pydantic import Field, model_validator
from torch import Tensor

from dcae_core.methods.base import ImageKind, NarrowableConfig

_NEAREST_IN_A_ROOM_M = 0.5


class BoundedConfig(NarrowableConfig):
    nearest_m: float = Field(1.5, gt=0)
    """About the least depth that it can predict."""
    farthest_m: float = Field(100, gt=0)
    """The greatest depth that it can predict."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.farthest_m <= self.nearest_m:
            raise ValueError("method.farthest_m must be above method.nearest_m")
        return self

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"

    @property
    def indoor_fault(self) -> str | None:
        cure = "Give --set method.nearest_m=0.1 --set method.farthest_m=10."
        too_far = self.nearest_m > _NEAREST_IN_A_ROOM_M
        return f"{self.name} predicts nothing nearer than {self.nearest_m:g} m. {cure}" if too_far else None

    @property
    def middle_m(self) -> float:
        """The unit in which the network reads depth, and the depth that it starts at."""
        return math.sqrt(self.nearest_m * self.farthest_m)

    def to_depth_m(self, logits: Tensor) -> Tensor:
        """nearest / (sigmoid + nearest / farthest)."""
        least = self.nearest_m / self.farthest_m
        start = self.nearest_m / self.middle_m - least
        return self.nearest_m / ((logits + math.log(start / (1 - start))).sigmoid() + least)
