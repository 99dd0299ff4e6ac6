"""Seeing another camera's image from this one."""

import torch
from torch import Tensor
from torch.nn import functional as F


def warp(other: Tensor, depth_m: Tensor, intrinsics: Tensor, pose: Tensor) -> Tensor:
    """Sample `other` (B, C, H, W) where each pixel of this camera lands in it; 0 outside.

    With depth D (B, 1, H, W), intrinsics (B, 4) and pose [R | t] (B, 3, 4) from this camera to the other:
    X' = R D ((u - cx) / fx, (v - cy) / fy, 1) + t, and (u', v') = (fx X'/Z' + cx, fy Y'/Z' + cy).
    """
    height, width = depth_m.shape[2:]
    fx, fy, cx, cy = intrinsics[:, :, None, None].unbind(1)
    u = torch.arange(width, device=depth_m.device)
    v = torch.arange(height, device=depth_m.device)[:, None]
    z = depth_m[:, 0]
    points = torch.stack([z * (u - cx) / fx, z * (v - cy) / fy, z, torch.ones_like(z)], dim=1)
    # Not a matrix product, which autocast would round to 8 bits.
    x, y, z = (pose[..., None, None] * points[:, None]).sum(2).unbind(1)
    z = z.clamp_min(1e-3)
    grid = torch.stack([(fx * x / z + cx) / (width - 1), (fy * y / z + cy) / (height - 1)], dim=-1)
    return F.grid_sample(other, 2 * grid - 1, align_corners=True)
