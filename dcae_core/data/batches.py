"""Training batches of random crops."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.data import Dataset

from dcae_core.batch import Batch
from dcae_core.config import RunConfig
from dcae_core.data import geometry
from dcae_core.data.points import see_through
from dcae_core.data.source import ALL, FrameSource
from dcae_core.layers.guidance import TYPICAL_GREY

_ORDER, _CROPS = 0, 1  # Separate random streams


class TrainingBatches(Dataset[Batch]):
    """The batch of each step, or one worker's `slots` in it.

    A sample depends only on the seed and its position in the run. So variants that share a seed see the
    same crops, workers split the batch that one worker would have had, and resuming needs no loader state.
    """

    def __init__(self, frames: FrameSource, config: RunConfig, slots: Sequence[int]) -> None:
        self._frames, self._config, self._slots = frames, config, slots
        smallest = np.min([frames.size(index) for index in range(len(frames))], axis=0)
        self._size = np.minimum(smallest, (config.budget.crop_height, config.budget.crop_width)).tolist()
        self._epoch, self._order = -1, np.empty(0, int)

    def __getitem__(self, step: int) -> Batch:
        first = step * self._config.budget.batch_size
        sparse, target, image, intrinsics = zip(
            *(self._sample(first + slot) for slot in self._slots), strict=True
        )
        return Batch(
            sparse_m=torch.from_numpy(np.stack(sparse))[:, None],
            target_m=torch.from_numpy(np.stack(target))[:, None],
            image=None if image[0] is None else torch.from_numpy(np.stack(image)).permute(0, 3, 1, 2),
            intrinsics=torch.from_numpy(np.stack(intrinsics)).float(),
        )

    def _frame(self, position: int) -> int:
        """Each pass over the data takes every frame once, in an order of its own."""
        epoch, place = divmod(position, len(self._frames))
        if epoch != self._epoch:
            rng = np.random.default_rng([self._config.seed, _ORDER, epoch])
            self._epoch, self._order = epoch, rng.permutation(len(self._frames))
        return int(self._order[place])

    def _sample(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
        settings, index, (height, width) = self._config.data, self._frame(position), self._size
        rng = np.random.default_rng([self._config.seed, _CROPS, position])
        frame_height, frame_width = self._frames.size(index)
        left = int(rng.integers(frame_width - width + 1))
        columns = slice(left, left + width)
        strip_m = self._frames.sparse_m(index, ALL, columns)
        # Above the LiDAR's top beam there is nothing to learn from. A tall crop thus keeps to the bottom.
        lowest = frame_height - height
        top = int(rng.integers(min(int(strip_m.any(axis=1).argmax()), lowest), lowest + 1))
        sparse_m, image = strip_m[top : top + height], self._image(index, top, left)
        intrinsics = geometry.cropped(self._frames.intrinsics(index), top, left)

        if rng.random() < 0.5 and settings.flip:
            sparse_m, intrinsics = sparse_m[:, ::-1], geometry.flipped(intrinsics, width)
            image = None if image is None else image[:, ::-1]
        target_m = np.where(see_through(sparse_m), 0, sparse_m) if settings.drop_see_through else sparse_m
        if settings.hidden_share:
            hidden = rng.random(sparse_m.shape, np.float32) < settings.hidden_share
            sparse_m, target_m = sparse_m * ~hidden, target_m * hidden
        return sparse_m, target_m, image, intrinsics

    def _image(self, index: int, top: int, left: int) -> np.ndarray | None:
        kind, (height, width) = self._config.data.image, self._size
        if kind == "other":
            # Frames are in the order of their drives, so the farthest one is the least likely to be alike.
            index = (index + len(self._frames) // 2) % len(self._frames)
            top, left = np.minimum((top, left), np.subtract(self._frames.size(index), self._size))
        image = self._frames.image(index, slice(top, top + height), slice(left, left + width))
        return np.full_like(image, TYPICAL_GREY) if image is not None and kind == "constant" else image
