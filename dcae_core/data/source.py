"""What training and evaluation need from a data set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

ALL = slice(None)


class FrameSource(Protocol):
    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def size(self, index: int) -> tuple[int, int]:
        """Height and width."""
        ...

    def intrinsics(self, index: int) -> np.ndarray:
        """(fx, fy, cx, cy) of the whole frame."""
        ...

    def sparse_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        """float32 (h, w)."""
        ...

    def truth_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        """float32 (h, w)."""
        ...

    def image(self, index: int, rows: slice, columns: slice) -> np.ndarray | None:
        """uint8 (h, w, C), or None if the source was opened without images."""
        ...


@dataclass(frozen=True)
class Motion:
    """How the camera moved from one frame to those near it in time."""

    poses: dict[int, np.ndarray]  # [R | t] by the other frame's index, where it moved enough to show depth
    failure_share: float  # Of the frames that were tried


class MovingFrames(FrameSource, Protocol):
    def motion(self, index: int) -> Motion: ...

    def kept(
        self, name: str, index: int, rows: slice, columns: slice, make: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """A part of the depth map that `make` gives for a frame, which is made as seldom as can be."""
        ...


class FramesWithOthers(FrameSource, Protocol):
    def other(self, index: int, kind: str) -> tuple[int, np.ndarray | None] | None:
        """The index of the previous, the next or the stereo frame, with its pose if poses are in use."""
        ...
