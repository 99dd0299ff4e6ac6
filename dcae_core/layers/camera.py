"""Rays and surface normals, from intrinsics (B, 4) of fx, fy, cx and cy."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import masked_means

_REACH = 3  # Of the window in which a plane is fitted
_LEAST_SPREAD = 0.5  # The determinant of its points' covariance, in pixels, below which they lie on a line


def rays(intrinsics: Tensor, like: Tensor, stride: int = 1) -> Tensor:
    """(B, 3, h, w): K^-1 (u, v, 1) for each place of a map that has every `stride`-th pixel."""
    fx, fy, cx, cy = intrinsics[..., None, None].split(1, dim=1)
    v, u = (stride * torch.arange(size, device=like.device) for size in like.shape[2:])
    across, down = torch.broadcast_tensors((u - cx) / fx, (v[:, None] - cy) / fy)
    return torch.cat([across, down, torch.ones_like(down)], dim=1)


def normals(depth_m: Tensor, intrinsics: Tensor) -> Tensor:
    """(B, 3, H, W) unit vectors that face away from the camera; 0 where the points give no plane.

    Inverse depth is linear in a plane's pixels, so least squares fit it to the points in each window.
    """
    with torch.autocast(depth_m.device.type, enabled=False):
        steps = torch.arange(-_REACH, _REACH + 1.0, device=depth_m.device)
        v, u = torch.meshgrid(steps, steps, indexing="ij")
        kernels, known = torch.stack([u**0, u, v, u * u, u * v, v * v])[:, None], (depth_m > 0).float()
        count = F.conv2d(known, kernels[:1], padding=_REACH).clamp_min(1)
        mu, mv, uu, uv, vv = (F.conv2d(known, kernels[1:], padding=_REACH) / count).split(1, 1)
        mz, uz, vz = (F.conv2d(known / depth_m.clamp_min(1e-3), kernels[:3], padding=_REACH) / count).split(
            1, 1
        )
    uu, uv, vv, uz, vz = uu - mu * mu, uv - mu * mv, vv - mv * mv, uz - mu * mz, vz - mv * mz
    spread = uu * vv - uv * uv
    by_u, by_v = (each / spread.clamp_min(_LEAST_SPREAD) for each in (vv * uz - uv * vz, uu * vz - uv * uz))
    sideways = torch.cat([by_u, by_v], dim=1) * intrinsics[:, :2, None, None]
    ahead = mz - by_u * mu - by_v * mv - (sideways * rays(intrinsics, depth_m)[:, :2]).sum(1, keepdim=True)
    return F.normalize(torch.cat([sideways, ahead], dim=1), dim=1) * known * (spread >= _LEAST_SPREAD)


def normal_loss(predicted: Tensor, target_m: Tensor, intrinsics: Tensor) -> Tensor:
    """One less the cosine between unit normals and the target's, over the pixels that have one."""
    truth = normals(target_m, intrinsics)
    return masked_means(1 - (predicted * truth).sum(1, keepdim=True), truth.any(1, keepdim=True)).mean()
