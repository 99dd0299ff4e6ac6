"""The records that pass between data, methods and losses. Depth is in metres, and 0 means missing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor


def masked_means(values: Tensor, weights: Tensor) -> Tensor:
    """(B,): the weighted mean over each sample's pixels, summed over the channels. 0 without weights."""
    return (values * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp_min(1)


@dataclass(frozen=True)
class _Tensors:
    def to(self, device: torch.device) -> Self:
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        """PyTorch's loader calls this, so that copies to a GPU overlap with compute."""
        return self._map(Tensor.pin_memory)

    def clone(self) -> Self:
        return self._map(Tensor.clone)

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if value is not None)

    def copy_(self, other: Self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                value.copy_(getattr(other, name))

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = {
            name: change(value) if isinstance(value, Tensor) else value._map(change)
            for name, value in vars(self).items()
            if isinstance(value, Tensor | _Tensors)
        }
        return replace(self, **changed)


@dataclass(frozen=True)
class PhotometricView(_Tensors):
    """For each sample, the part of a nearby frame that the photometric loss warps."""

    image: Tensor  # uint8 (B, 3, h, w)
    # float32 (B, 3, 4), from the sample's (u D, v D, D, 1) to that window. All 0 if there is no such frame.
    projection: Tensor
    failures: Tensor  # float32 (B,): the share of the sample's nearby frames to which no pose was found


@dataclass(frozen=True)
class OtherFrame(_Tensors):
    """For each sample, another frame of its scene, with the same crop and the same augmentation."""

    found: Tensor  # bool (B,). Where there is no such frame, or no pose to it, the sample itself stands here.
    sparse_m: Tensor  # float32 (B, 1, H, W)
    intrinsics: Tensor  # float32 (B, 4)
    image: Tensor | None = None  # As the batch's
    pose: Tensor | None = None  # float32 (B, 3, 4): [R | t] from the sample's camera to this one, as cropped


@dataclass(frozen=True)
class Batch(_Tensors):
    sparse_m: Tensor  # float32 (B, 1, H, W): the input
    target_m: Tensor  # float32 (B, 1, H, W): what the depth loss compares with
    image: Tensor | None  # uint8 (B, 1 or 3, H, W)
    intrinsics: Tensor  # float32 (B, 4): fx, fy, cx, cy of this crop; NaN where unknown
    photometric: PhotometricView | None = None
    # float32 (): the share of the run's steps that came before this one
    progress: Tensor = field(default_factory=lambda: torch.zeros(()))
    # Those that the method's `training_frames` names
    previous: OtherFrame | None = None
    next: OtherFrame | None = None
    stereo: OtherFrame | None = None

    @property
    def in_frame(self) -> Tensor:
        """Mask (B, 1, H, W) of the image's pixels. Turning a crop leaves black corners."""
        assert self.image is not None
        return self.image.amax(1, keepdim=True) > 0

    def mean_on_target(self, values: Tensor) -> Tensor:
        """The mean of (B, 1, H, W) over each sample's target points, then over samples.

        Averaging sample by sample makes the gradient the same however the batch is split among workers.
        A sample without points adds 0.
        """
        return masked_means(values, self.target_m > 0).mean()


@dataclass(frozen=True)
class Prediction:
    depth_m: Tensor  # float32 (B, 1, H, W)
    confidence: Tensor | None = None  # (B, 1, H, W), from 0 to 1
    # (B, C, h, w) each, for the method's losses. The report draws those whose name has no leading underscore.
    maps: Mapping[str, Tensor] = field(default_factory=dict)
