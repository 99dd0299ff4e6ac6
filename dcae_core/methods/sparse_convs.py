"""Sparsity-invariant convolutions (Uhrig, Schneider, Schneider, Franke, Brox and Geiger, 2017)."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.batch import Prediction
from dcae_core.layers.stems import TYPICAL_M
from dcae_core.methods.base import Method, MethodConfig

KERNELS, WIDTH = (11, 7, 5, 3, 3), 16


class SparseConvsConfig(MethodConfig):
    name: Literal["sparse-convs"] = "sparse-convs"


class _SparseConvolution(nn.Conv2d):
    """y = W * (o x) / (number of valid pixels in the window) + b. Any of them makes the output valid."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__(inputs, WIDTH, size, padding=size // 2)
        with torch.no_grad():
            # Dividing by the count shrinks the signal up to 49 times a layer under the usual random start.
            # So each channel starts as a Gaussian average, of a width of its own, which keeps the depth.
            offsets = (torch.arange(size) - size // 2) / (size * torch.linspace(0.15, 1, WIDTH)[:, None])
            bell = (-(offsets[:, None] ** 2 + offsets[..., None] ** 2) / 2).exp()
            self.weight *= 0.1
            self.weight[range(WIDTH), torch.arange(WIDTH) % inputs] += bell / bell.mean((1, 2), keepdim=True)
            self.get_parameter("bias").zero_()

    def complete(self, maps: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        size, counts = self.kernel_size[0], valid
        for window in ((1, size), (size, 1)):
            counts = F.avg_pool2d(counts, window, 1, (window[0] // 2, window[1] // 2), divisor_override=1)
        sums = F.conv2d(
            (maps * valid).contiguous(memory_format=torch.channels_last), self.weight, None, 1, size // 2
        )
        means = self.get_parameter("bias")[:, None, None].addcmul(sums, 1 / counts.clamp_min(1))
        return means.relu_(), counts.clamp_max(1)


class SparseConvs(Method):
    """A pixel more than 12 from every point stays empty."""

    Config = SparseConvsConfig

    def __init__(self, config: SparseConvsConfig) -> None:
        super().__init__(config)
        self.layers = nn.ModuleList(
            _SparseConvolution(WIDTH if at else 1, size) for at, size in enumerate(KERNELS)
        )
        self.head = nn.Conv2d(WIDTH, 1, 1)
        nn.init.constant_(self.head.weight, 1 / WIDTH)
        nn.init.zeros_(self.head.get_parameter("bias"))

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        maps, valid = sparse_m / TYPICAL_M, (sparse_m > 0).float()
        for layer in self.layers.children():
            maps, valid = layer.complete(maps, valid)  # type: ignore[operator]
        with torch.autocast(sparse_m.device.type, enabled=False):
            depth_m = TYPICAL_M * self.head(maps) * valid
        return Prediction(depth_m if self.training else depth_m.clamp_min(0))
