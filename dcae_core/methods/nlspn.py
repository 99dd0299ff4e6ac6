"""NLSPN (Park, Joo, Hu, Liu and Kweon, 2020): propagation among neighbours that the network chooses."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from dcae_core.batch import Prediction
from dcae_core.layers.propagation import NEIGHBOURS, NonLocal, Normalisation, Ring, propagate, to_weights
from dcae_core.methods.propagating import Propagating, PropagatingConfig

_COLOUR_SPREAD = 25.0  # Of 255
_GAMMA_RANGE = (1, NEIGHBOURS)  # Beyond it, the normalisation would act always or never.
# Of the rings that the offsets are added to, for depth and for confidence
_RADII = {"paper": (1, 1), "released": (1, 0), "legacy": (2, 1)}


class NlspnConfig(PropagatingConfig):
    name: Literal["nlspn"] = "nlspn"
    steps: int = Field(18, ge=1, le=200)
    """The number of propagation steps."""
    neighbours: Literal["non-local", "fixed"] = "non-local"
    """Whether the network moves each pixel's eight neighbours, or they stay in the 3x3 ring."""
    affinity: Literal["learned", "colour"] = "learned"
    """Whether the affinities are learned, or come from the difference in colour."""
    normalisation: Normalisation = "tanh-gamma"
    """How the affinities are bounded."""
    confidence: Literal["continuous", "binary", "blend", "none"] = "continuous"
    """It weights each neighbour, as it is or rounded; or blends the first depth with the propagated one."""
    sampling: Literal["paper", "released", "legacy"] = "paper"
    """Where depth and confidence are read: as in the paper, or as in the authors' code or its legacy mode."""


class Nlspn(Propagating):
    Config = NlspnConfig
    config: NlspnConfig

    def __init__(self, config: NlspnConfig) -> None:
        self._learned = [
            2 * NEIGHBOURS * (config.neighbours != "fixed"),
            NEIGHBOURS * (config.affinity == "learned"),
        ]
        heads = {"depth": (64, 1)}
        heads |= {"guidance": (64, NEIGHBOURS)} if any(self._learned) else {}
        heads |= {"confidence": (32, 1)} if config.confidence != "none" else {}
        super().__init__(config, heads)
        if any(self._learned):
            self.steering = nn.Conv2d(NEIGHBOURS, sum(self._learned), 3, padding=1)
            for parameter in self.steering.parameters():
                nn.init.zeros_(parameter)  # Propagation starts as the identity.
        self.gamma = (
            nn.Parameter(torch.tensor(NEIGHBOURS / 2)) if config.normalisation == "tanh-gamma" else None
        )

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        config, heads = self.config, self.predict_heads(sparse_m, image)
        confidence = heads["confidence"].sigmoid() if "confidence" in heads else None
        with torch.autocast(sparse_m.device.type, enabled=False):
            neighbours, weights = self.steer(heads.get("guidance"), confidence, image)
            measured_m = sparse_m if config.keep_points else None
            depth_m = propagate(heads["depth"], weights, neighbours, config.steps, measured_m=measured_m)
        if confidence is not None and config.confidence == "blend":
            depth_m = depth_m.lerp(heads["depth"], confidence)
        # In training the clamp would leave a negative depth without a gradient.
        return Prediction(depth_m if self.training else depth_m.clamp_min(0), confidence=confidence)

    def steer(
        self, guidance: Tensor | None, confidence: Tensor | None, image: Tensor | None
    ) -> tuple[Ring | NonLocal, Tensor]:
        """The neighbours, and their weights (B, 8, H, W)."""
        config = self.config
        neighbours: Ring | NonLocal = Ring()
        unsteered = neighbours
        if guidance is not None:
            offsets, affinities = self.steering(guidance).contiguous().split(self._learned, dim=1)
            if config.neighbours == "non-local":
                for_depth, for_confidence = _RADII[config.sampling]
                neighbours, unsteered = (
                    NonLocal(offsets, for_depth),
                    NonLocal(offsets.detach(), for_confidence),
                )
        if config.affinity == "colour" and image is not None:
            differences = [neighbours.gather(colour) - colour for colour in image.float().split(1, dim=1)]
            affinities = (
                (torch.stack(differences).square().sum(0) / (-2 * _COLOUR_SPREAD**2)).clamp_min(-30).exp()
            )
        trust = None
        if confidence is not None and config.confidence != "blend":
            if config.confidence == "binary":  # With the gradient that it would have had unrounded
                confidence = confidence + (confidence.round() - confidence).detach()
            trust = unsteered.gather(confidence)
        gamma: Tensor | None = self.gamma
        if gamma is not None and config.sampling == "paper":
            gamma = gamma.clamp(*_GAMMA_RANGE)
        return neighbours, to_weights(affinities, config.normalisation, gamma, trust)
