"""After NN+CNN (Uhrig and others, 2017): an ordinary network refines the nearest point's depth."""

from itertools import pairwise
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from dcae_core.batch import Prediction
from dcae_core.layers import stems
from dcae_core.layers.heads import one_channel
from dcae_core.layers.scaffold import nearest
from dcae_core.layers.unet import convolution
from dcae_core.methods.base import Method, MethodConfig
from dcae_core.methods.interpolation import NearestConfig
from dcae_core.methods.sparse_convs import KERNELS, WIDTH

_CORRECTION = 0.1  # In log depth, for each unit of the network's output


class NnCnnConfig(MethodConfig):
    name: Literal["nn-cnn"] = "nn-cnn"
    reconstruction: ClassVar[bool] = True

    @property
    def baselines(self) -> dict[str, MethodConfig]:
        return {"nearest": NearestConfig()}


class NnCnn(Method):
    """It has the layers of SparseConvs, from the same paper, and reads the distance to the point too."""

    Config = NnCnnConfig

    def __init__(self, config: NnCnnConfig) -> None:
        super().__init__(config)
        layers = zip(pairwise([2, *[WIDTH] * len(KERNELS)]), KERNELS, strict=True)
        self.layers = nn.Sequential(*(convolution(*widths, size=size) for widths, size in layers))
        self.head = nn.Conv2d(WIDTH, 1, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        filled_m, pixels = nearest(sparse_m)
        code = stems.to_code(filled_m) * filled_m.sign()
        maps = torch.cat([code, pixels / (pixels + 4)], dim=1).contiguous(memory_format=torch.channels_last)
        maps = self.layers(maps).float()
        with torch.autocast(sparse_m.device.type, enabled=False):
            return Prediction(stems.to_depth_m(code + _CORRECTION * one_channel(self.head, maps), sparse_m))
