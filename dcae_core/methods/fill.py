"""The fill under the auto-encoder's `filled` stem, alone: what that network has to beat."""

from typing import ClassVar, Literal

from torch import Tensor

from dcae_core.batch import Prediction
from dcae_core.layers.fill import pyramid_fill
from dcae_core.methods.base import Method, MethodConfig


class FillConfig(MethodConfig):
    name: Literal["fill"] = "fill"
    learned: ClassVar[bool] = False


class Fill(Method):
    Config = FillConfig

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        return Prediction(pyramid_fill(sparse_m))
