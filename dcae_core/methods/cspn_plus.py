"""After CSPN++ (Cheng, Wang, Guan and Yang, 2020): each pixel chooses its kernel and its number of steps."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from dcae_core.batch import Prediction
from dcae_core.layers.propagation import Ring, square, to_weights
from dcae_core.methods.propagating import Propagating, PropagatingConfig

_KERNELS, _STATES = [square(size) for size in (3, 5, 7)], 4
# For each kernel: its affinities, the trust in the points, the share of each state, and its own share
_PARTS = [(len(kernel), 1, _STATES, 1) for kernel in _KERNELS]


class CspnPlusConfig(PropagatingConfig):
    name: Literal["cspn++"] = "cspn++"
    reconstruction: ClassVar[bool] = True
    steps: int = Field(12, ge=_STATES, le=200, multiple_of=_STATES)
    """The number of propagation steps. The states after each quarter of them are mixed."""


class CspnPlus(Propagating):
    Config = CspnPlusConfig
    config: CspnPlusConfig

    def __init__(self, config: CspnPlusConfig) -> None:
        super().__init__(config, {"depth": (64, 1), "guidance": (64, sum(map(sum, _PARTS)))})

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        heads, results, shares = self.predict_heads(sparse_m, image), [], []
        by_kernel = heads["guidance"].contiguous().split([sum(parts) for parts in _PARTS], dim=1)
        for kernel, parts, maps in zip(_KERNELS, _PARTS, by_kernel, strict=True):
            affinities, trust, lengths, share = maps.split(parts, dim=1)
            trust = trust.sigmoid() * sparse_m.sign() * float(self.config.keep_points)
            states = self._states(
                heads["depth"], to_weights(affinities, "abs-sum"), Ring(kernel), sparse_m, trust
            )
            results.append((states * lengths.softmax(1)).sum(1, keepdim=True))
            shares.append(share)
        depth_m = (torch.cat(results, dim=1) * torch.cat(shares, dim=1).softmax(1)).sum(1, keepdim=True)
        return Prediction(depth_m if self.training else depth_m.clamp_min(0))

    def _states(
        self, initial_m: Tensor, weights: Tensor, ring: Ring, sparse_m: Tensor, trust: Tensor
    ) -> Tensor:
        """CSPN's steps. After each, a measured pixel moves toward its measurement by its `trust`."""
        mix, anchor_m = ring.mixer(weights), (1 - weights.sum(1, keepdim=True)) * initial_m
        depth_m, states, every = initial_m, [], self.config.steps // _STATES
        for _ in range(self.config.steps):
            states.append(depth_m := mix(depth_m, anchor_m).lerp(sparse_m, trust))
        return torch.cat(states[every - 1 :: every], dim=1)
