"""The records that pass between data, methods and losses. Depth is in metres, and 0 means missing."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    sparse_m: Tensor  # float32 (B, 1, H, W): the input
    target_m: Tensor  # float32 (B, 1, H, W): what the depth loss compares with
    image: Tensor | None  # uint8 (B, 1 or 3, H, W)
    intrinsics: Tensor  # float32 (B, 4): fx, fy, cx, cy of this crop; NaN where unknown

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        """PyTorch's loader calls this, so that copies to a GPU overlap with compute."""
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        image = None if self.image is None else change(self.image)
        return Batch(change(self.sparse_m), change(self.target_m), image, change(self.intrinsics))


@dataclass(frozen=True)
class Prediction:
    depth_m: Tensor  # float32 (B, 1, H, W)
    latent: Tensor | None = None  # (B, C, h, w), for pictures
    guided: Tensor | None = None  # (B, C, h, w): the features that the image guides in training
