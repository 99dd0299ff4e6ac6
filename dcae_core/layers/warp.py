"""Seeing another camera's image from this one."""

import torch
from torch import Tensor
from torch.nn import functional as F


def warp(other: Tensor, depth_m: Tensor, projection: Tensor, stride: int = 1) -> tuple[Tensor, Tensor]:
    """Sample `other` (B, C, h, w) where each pixel of (B, 1, H, W) lands in it, and mask those that do.

    Pixel (u, v) with depth D lands at (x / z, y / z), where (x, y, z) = projection (u D, v D, D, 1). Both
    maps may be averaged down by `stride`, while the projection (B, 3, 4) stays that of the full size.
    """
    v, u = (stride * (torch.arange(size, device=depth_m.device) + 0.5) - 0.5 for size in depth_m.shape[2:])
    # Not a matrix product, which autocast would round to 8 bits.
    by_u, by_v, by_depth, shift = projection[..., None, None].unbind(2)
    x, y, z = ((by_u * u + by_v * v[:, None] + by_depth) * depth_m + shift).unbind(1)
    ahead, z = z > 1e-3, z.clamp_min(1e-3)
    height, width = other.shape[2:]
    across, down = ((2 * at / z + 1) / (stride * size) - 1 for at, size in ((x, width), (y, height)))
    inside = ahead & (across.abs() <= 1) & (down.abs() <= 1)
    grid = torch.stack([across, down], dim=-1)
    return F.grid_sample(other, grid, padding_mode="border", align_corners=False), inside[:, None]


def projection_between(intrinsics: Tensor, pose: Tensor, other_intrinsics: Tensor) -> Tensor:
    """What `warp` takes, from two cameras' (B, 4) and the [R | t] (B, 3, 4) from the first to the second."""
    with torch.autocast(pose.device.type, enabled=False):
        (fx, fy, cx, cy), pose = intrinsics.unbind(1), pose.float()
        rays = pose[:, :, :3] @ _camera(torch.stack([1 / fx, 1 / fy, -cx / fx, -cy / fy], dim=1))
        return _camera(other_intrinsics) @ torch.cat([rays, pose[:, :, 3:]], dim=2)


def _camera(intrinsics: Tensor) -> Tensor:
    fx, fy, cx, cy = intrinsics.unbind(1)
    zero = torch.zeros_like(fx)
    return torch.stack([fx, zero, cx, zero, fy, cy, zero, zero, zero + 1], dim=1).view(-1, 3, 3)
