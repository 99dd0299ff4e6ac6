"""After SPN (Liu and others, 2017): depth flows along the rows and columns, in each of four directions."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from dcae_core.batch import Prediction
from dcae_core.layers.propagation import Ring, propagate, to_weights
from dcae_core.methods.propagating import Propagating, PropagatingConfig

# For each direction, the three pixels of the column or row before
WAYS = [[(step, side) for step in (-1, 0, 1)] for side in (-1, 1)]
WAYS += [[(side, step) for step in (-1, 0, 1)] for side in (-1, 1)]


class SpnConfig(PropagatingConfig):
    name: Literal["spn"] = "spn"
    reconstruction: ClassVar[bool] = True
    steps: int = Field(24, ge=1, le=200)
    """How many pixels far each sweep carries a depth."""


class Spn(Propagating):
    """h = (1 - sum of g) x + sum of g_k h(k), with the four directions merged by their maximum.

    All columns are updated at once, `steps` times. That is the sequential sweep, cut off that far upstream.
    """

    Config = SpnConfig
    config: SpnConfig

    def __init__(self, config: SpnConfig) -> None:
        super().__init__(config, {"depth": (64, 1), "guidance": (64, 3 * len(WAYS))})

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        config, heads = self.config, self.predict_heads(sparse_m, image)
        initial_m = self.with_points(heads["depth"], sparse_m)
        sweeps = [
            propagate(initial_m, to_weights(gates, "abs-sum-star"), Ring(way), config.steps, anchored=True)
            for way, gates in zip(WAYS, heads["guidance"].contiguous().split(3, dim=1), strict=True)
        ]
        depth_m = self.with_points(torch.cat(sweeps, dim=1).amax(1, keepdim=True), sparse_m)
        return Prediction(depth_m if self.training else depth_m.clamp_min(0))
