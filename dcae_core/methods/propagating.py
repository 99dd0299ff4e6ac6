"""The network that NLSPN and CSPN predict their initial depth and their affinities with."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.layers.heads import one_channel
from dcae_core.layers.resnet import SLOPE, ConvBnRelu, ResUNet
from dcae_core.methods.base import ImageKind
from dcae_core.methods.residual import Residual, ResidualConfig

_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PropagatingConfig(ResidualConfig):
    keep_points: bool = True
    """Whether measured pixels are reset before each propagation step."""

    @property
    def copies_points(self) -> bool:
        return self.keep_points

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"


class Propagating(Residual):
    """`heads` gives each head's hidden channels, at full size, and its outputs."""

    config: PropagatingConfig

    def __init__(self, config: PropagatingConfig, heads: Mapping[str, tuple[int, int]]) -> None:
        super().__init__(config)
        width, for_depth = config.channels(64), config.channels(16)
        colours = 255 * torch.tensor([_IMAGENET_MEAN, _IMAGENET_SPREAD])[..., None, None]
        self.register_buffer("colours", colours, persistent=False)
        self.image_stem = nn.Conv2d(3, width - for_depth, 3, padding=1)
        self.depth_stem = nn.Conv2d(1, for_depth, 3, padding=1)
        self.body = ResUNet(width, config.resnet)
        # All heads' hidden layers read the same maps, so they run as one wider layer.
        self._hidden = [config.channels(hidden) for hidden, _ in heads.values()]
        self.hidden = ConvBnRelu(self.body.outputs, sum(self._hidden))
        self.heads = nn.ModuleDict(
            {
                name: nn.Conv2d(hidden + width, outputs, 3, padding=1)
                for hidden, (name, (_, outputs)) in zip(self._hidden, heads.items(), strict=True)
            }
        )

    def with_points(self, depth_m: Tensor, sparse_m: Tensor) -> Tensor:
        return torch.where(sparse_m > 0, sparse_m, depth_m) if self.config.keep_points else depth_m

    def predict_heads(self, sparse_m: Tensor, image: Tensor | None) -> dict[str, Tensor]:
        """Each as float32 (B, outputs, H, W). Only `depth`, in metres, has had its activation."""
        if image is None:
            raise ValueError(f"{self.config.name} needs the RGB image")
        exact = torch.autocast(sparse_m.device.type, enabled=False)
        mean, spread = self.get_buffer("colours")
        with exact:
            stems = [self.image_stem((image - mean) / spread), self.depth_stem(sparse_m)]
        first = F.leaky_relu(torch.cat(stems, dim=1), SLOPE).contiguous(memory_format=torch.channels_last)
        hidden, outputs = self.hidden(self.body(first)).split(self._hidden, dim=1), {}
        for (name, head), maps in zip(self.heads.items(), hidden, strict=True):
            if cast(nn.Conv2d, head).out_channels > 1:
                outputs[name] = head(torch.cat([maps, first.to(maps.dtype)], dim=1)).float()
            else:
                with exact:
                    outputs[name] = one_channel(cast(nn.Conv2d, head), maps.float(), first)
        outputs["depth"] = F.leaky_relu(outputs["depth"], SLOPE)
        return outputs
