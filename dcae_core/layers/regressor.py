"""A ResNet encoder-decoder from any maps to any others, which works at half of their resolution."""

import torch
from torch import Tensor, nn

from dcae_core.layers import stems
from dcae_core.layers.resnet import ConvBnRelu, Depth, ResUNet
from dcae_core.layers.unet import upsample

RGBD_FEATURES = 3 + stems.RAW_FEATURES


def rgbd_features(sparse_m: Tensor, image: Tensor | None) -> Tensor:
    if image is None:
        raise ValueError("This method needs the RGB image")
    return torch.cat([image / 255 - 0.5, stems.raw_stem(sparse_m).features], dim=1)


class Regressor(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, depth: Depth, *, size: int = 5) -> None:
        super().__init__()
        self.stem, self.body = ConvBnRelu(inputs, width, 2, size=size), ResUNet(width, depth)
        self.last, self.head = ConvBnRelu(self.body.outputs, width), nn.Conv2d(2 * width, outputs, 1)
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.1)

    def forward(self, maps: Tensor) -> Tensor:
        """float32, at the input's size."""
        first = self.stem(maps.contiguous(memory_format=torch.channels_last))
        joined = torch.cat([self.last(self.body(first)), first], dim=1).float()
        with torch.autocast(maps.device.type, enabled=False):
            return upsample(self.head(joined), 2, maps.shape[2:])
