"""VOICED (Wong, Fei, Tsuei and Soatto, 2020): a two-branch network refines a triangulation of the points."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from dcae_core.batch import Prediction
from dcae_core.layers.scaffold import scaffold
from dcae_core.layers.vgg import Decoder, TwoBranches, repeated, vgg
from dcae_core.layers.windows import without_outliers
from dcae_core.methods.base import Method
from dcae_core.methods.bounded import BoundedConfig


class VoicedConfig(BoundedConfig):
    name: Literal["voiced"] = "voiced"
    vgg: Literal[8, 11] = 11
    """The depth of the two encoders."""


class Voiced(Method):
    """It predicts a new map at half resolution, and not a change to the scaffold."""

    Config = VoicedConfig
    config: VoicedConfig

    def __init__(self, config: VoicedConfig) -> None:
        super().__init__(config)
        self.encoder = TwoBranches(partial(vgg, layers=config.vgg), 2, config.channels)
        self.decoder = Decoder(
            self.encoder.widths, map(config.channels, (256, 128, 128, 64)), 1, merges_last=False
        )

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        scaffold_m = scaffold(sparse_m)
        depths = torch.cat([scaffold_m / self.config.middle_m, without_outliers(sparse_m).sign()], dim=1)
        depth_m = self.config.to_depth_m(self.decoder(self.encoder(image, depths)))
        return Prediction(repeated(depth_m, sparse_m), maps={"scaffold": scaffold_m})
