"""Frames with some of their input points taken away. Which ones depends on the frame's name alone."""

import zlib

import numpy as np

from dcae_core.data.beams import beam_numbers
from dcae_core.data.points import see_through
from dcae_core.data.source import ALL, FrameSource
from dcae_core.evaluation import EvaluationConfig

HELD_OUT_SHARE = 0.2


class View:
    def __init__(self, frames: FrameSource) -> None:
        self._frames = frames
        self.name, self.size, self.intrinsics = frames.name, frames.size, frames.intrinsics
        self.image = frames.image

    def __len__(self) -> int:
        return len(self._frames)

    def _lots(self, index: int) -> np.ndarray:
        """A number in [0, 1) for each pixel. Cutting at a lower share keeps a subset of the same points."""
        rng = np.random.default_rng(zlib.crc32(f"{type(self).__name__} {self.name(index)}".encode()))
        return rng.random(self.size(index), np.float32)


class Thinned(View):
    """As a sensor with fewer beams, or fewer returns, would have seen them."""

    def __init__(self, frames: FrameSource, config: EvaluationConfig) -> None:
        super().__init__(frames)
        self._config, self.truth_m = config, frames.truth_m

    def sparse_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        sparse_m = self._frames.sparse_m(index, ALL, ALL).copy()
        if (every := 64 // self._config.scan_lines) > 1:
            sparse_m[sparse_m > 0] *= beam_numbers(sparse_m, self.intrinsics(index)) % every == 0
        if self._config.kept_share < 1:
            sparse_m *= self._lots(index) < self._config.kept_share
        return sparse_m[rows, columns]


class HeldOutPoints(View):
    """Scoring without labels: a fifth of the points leave the input and serve as the truth.

    See-through points are left out of that truth, or reproducing the LiDAR's faults would score well.
    """

    def sparse_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        return (self._frames.sparse_m(index, ALL, ALL) * (self._lots(index) >= HELD_OUT_SHARE))[rows, columns]

    def truth_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        points_m = self._frames.sparse_m(index, ALL, ALL)
        return (points_m * ((self._lots(index) < HELD_OUT_SHARE) & ~see_through(points_m)))[rows, columns]
