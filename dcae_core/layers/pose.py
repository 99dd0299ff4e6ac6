"""Learning the camera's motion between two images."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from dcae_core.layers.camera import rays
from dcae_core.layers.resnet import ConvBnRelu

_SIZES, _WIDTHS = (7, 5, 3, 3, 3, 3, 3), (16, 32, 64, 128, 256, 256, 256)
_RADIANS, _METRES = 0.01, 0.3  # For each unit of the network's output


class PoseNetwork(nn.Module):
    """VOICED's. It also reads each pixel's ray, since a crop may lie anywhere in its frame."""

    def __init__(self) -> None:
        super().__init__()
        pairs = zip(pairwise([8, *_WIDTHS]), _SIZES, strict=True)
        self.body = nn.Sequential(*(ConvBnRelu(*widths, 2, size=size) for widths, size in pairs))
        self.head = nn.Conv2d(_WIDTHS[-1], 6, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, earlier: Tensor, later: Tensor, intrinsics: Tensor) -> Tensor:
        """[R | t] (B, 3, 4) from the camera of one uint8 image to that of a later one.

        With pairs in either order, forward and backward motion would cancel in its first steps, and stall it.
        """
        maps = torch.cat([earlier / 255, later / 255, rays(intrinsics, earlier)[:, :2]], dim=1)
        maps = self.body(maps.contiguous(memory_format=torch.channels_last))
        with torch.autocast(earlier.device.type, enabled=False):
            turn, shift = self.head(maps.float()).mean((2, 3)).split(3, dim=1)
            return torch.cat([rotation(_RADIANS * turn), _METRES * shift[..., None]], dim=2)


def rotation(turn: Tensor) -> Tensor:
    """(B, 3, 3) from exponential coordinates (B, 3), by Rodrigues' formula."""
    (x, y, z), zero = turn.unbind(1), torch.zeros_like(turn[:, 0])
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], dim=1).view(-1, 3, 3)
    angle = (turn.square().sum(1) + 1e-12).sqrt()[:, None, None]
    halved = (angle / 2).sin() / (angle / 2)  # 1 - cos would round to 0 for small turns.
    return torch.eye(3, device=turn.device) + angle.sin() / angle * cross + halved**2 / 2 * cross @ cross


def inverse(pose: Tensor) -> Tensor:
    """Of [R | t] (B, 3, 4)."""
    turn = pose[:, :, :3].mT
    return torch.cat([turn, -(turn * pose[:, None, :, 3]).sum(2, keepdim=True)], dim=2)
