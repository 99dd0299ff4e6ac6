"""CSPN (Cheng, Wang and Yang, 2018): propagation within the 3x3 ring, anchored to the initial depth."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from dcae_core.batch import Prediction
from dcae_core.layers.propagation import NEIGHBOURS, Ring, propagate, to_weights
from dcae_core.methods.propagating import Propagating, PropagatingConfig


class CspnConfig(PropagatingConfig):
    name: Literal["cspn"] = "cspn"
    steps: int = Field(24, ge=1, le=200)
    """The number of propagation steps."""
    signed: bool = True
    """Whether affinities may be negative."""


class Cspn(Propagating):
    Config = CspnConfig
    config: CspnConfig

    def __init__(self, config: CspnConfig) -> None:
        super().__init__(config, {"depth": (64, 1), "guidance": (64, NEIGHBOURS)})

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        config, heads, ring = self.config, self.predict_heads(sparse_m, image), Ring()
        affinities = ring.gather(heads["guidance"].contiguous())
        weights = to_weights(affinities if config.signed else affinities.abs(), "abs-sum")
        measured_m = sparse_m if config.keep_points else None
        depth_m = propagate(heads["depth"], weights, ring, config.steps, measured_m=measured_m, anchored=True)
        depth_m = self.with_points(depth_m, sparse_m)
        return Prediction(depth_m if self.training else depth_m.clamp_min(0))
