"""Dense maps from sparse ones, with no parameters."""

import torch
from torch import Tensor
from torch.nn import functional as F

_TRACED_LEVELS = 16  # For up to 32,768 pixels a side


def pyramid_fill(sparse_m: Tensor) -> Tensor:
    """Each hole of (B, C, H, W) takes the mean of the finest pyramid cell that has points.

    Cells are 2, 4, 8, ... pixels wide, and coarse values come down bilinearly. Measured pixels keep
    their value. A map without points stays 0.
    """
    levels = [(sparse_m, sparse_m.sign())]
    # A traced graph must serve every size. Levels above the one of a single cell change nothing.
    while len(levels) < _TRACED_LEVELS if torch.jit.is_tracing() else max(levels[-1][0].shape[2:]) > 1:
        sums, counts = map(_cell_sums, levels[-1])
        levels.append((sums, counts))
    sums, counts = levels.pop()
    filled = sums / counts.clamp_min(1)
    for sums, counts in reversed(levels):
        coarse = F.interpolate(filled, scale_factor=2, mode="bilinear")[..., : sums.shape[2], : sums.shape[3]]
        # On a CPU this is several times quicker than `where`.
        divisors = counts.clamp_min(1)
        filled = (sums / divisors).addcmul_(divisors - counts, coarse)
    return filled


def _cell_sums(maps: Tensor) -> Tensor:
    """Over 2x2 cells, of which the last may be cut short. Pooling takes five times as long on a CPU."""
    padded = F.pad(maps, (0, 1, 0, 1))
    rows = padded[:, :, :-1:2] + padded[:, :, 1::2]
    return rows[..., :-1:2] + rows[..., 1::2]


def nearest_surfaces(sparse_m: Tensor) -> Tensor:
    """The smallest depth within 3, 5 and 9 pixel windows of (B, 1, H, W), as 3 channels; 0 where none is."""
    nearest, windows = torch.where(sparse_m > 0, sparse_m, torch.inf), []
    # Each window is the last one, shifted. That is several times quicker than a max-pool of stride 1.
    for shift in (1, 1, 2):
        height, width = nearest.shape[2:]
        padded = F.pad(nearest, (shift,) * 4, value=torch.inf)
        rows = padded[:, :, :height].minimum(padded[:, :, shift:-shift]).minimum(padded[:, :, 2 * shift :])
        nearest = rows[..., :width].minimum(rows[..., shift:-shift]).minimum(rows[..., 2 * shift :])
        windows.append(nearest)
    return torch.cat(windows, dim=1).nan_to_num(posinf=0)
