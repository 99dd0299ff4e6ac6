"""A window on a frame, and the camera that would have seen it. The top left pixel's centre is (0, 0)."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Crop:
    """The window at `top` and `left`, enlarged and turned about its centre, and then mirrored."""

    top: float
    left: float
    height: int
    width: int
    flip: bool = False
    scale: float = 1.0
    angle_deg: float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        """3x3, from the frame's pixels to the crop's."""
        cos, sin = (self.scale * wave(math.radians(self.angle_deg)) for wave in (math.cos, math.sin))
        linear = np.diag([-1 if self.flip else 1, 1]) @ [[cos, sin], [-sin, cos]]
        centre = np.array([self.width - 1, self.height - 1]) / 2
        matrix = np.eye(3)
        matrix[:2, :2], matrix[:2, 2] = linear, centre - linear @ (centre + (self.left, self.top))  # noqa: RUF005
        return matrix

    def intrinsics(self, of_frame: np.ndarray) -> np.ndarray:
        """(fx, fy, cx, cy). They hold for a world that is mirrored and rolled as the crop is."""
        fx, fy, cx, cy = of_frame
        return np.array([fx * self.scale, fy * self.scale, *(self.matrix[:2] @ (cx, cy, 1))])

    def projection(self, intrinsics: np.ndarray, pose: np.ndarray, other: Crop) -> np.ndarray:
        """3x4, from (u D, v D, D, 1) of this crop to homogeneous pixels of `other`, in another frame.

        `pose` is [R | t] from this frame's camera to that one's. An enlarged crop shows things as if they
        were nearer, so D is the depth over `scale`.
        """
        camera = camera_matrix(intrinsics)
        rays = pose[:, :3] @ np.linalg.inv(self.matrix @ camera) * self.scale
        return other.matrix @ camera @ np.column_stack([rays, pose[:, 3]])

    def pose(self, pose: np.ndarray, intrinsics: np.ndarray, other_intrinsics: np.ndarray) -> np.ndarray:
        """[R | t] between two frames' cameras, as it is between the cameras of this crop of each."""
        here, there = (
            np.linalg.inv(camera_matrix(self.intrinsics(each)))
            @ self.matrix
            @ camera_matrix(each)
            / self.scale
            for each in (intrinsics, other_intrinsics)
        )
        return there @ np.column_stack([pose[:, :3] @ np.linalg.inv(here), pose[:, 3]])

    def cut(self, read: Callable[[slice, slice], np.ndarray], frame_size: tuple[int, int]) -> np.ndarray:
        """From a depth map (H, W), whose values are never blended, or an image (H, W, C). 0 outside."""
        if self.scale == 1 and self.angle_deg == 0:
            top, left = int(self.top), int(self.left)
            values = read(slice(top, top + self.height), slice(left, left + self.width))
            return values[:, ::-1] if self.flip else values
        corners = np.array(list(itertools.product((0, self.width - 1), (0, self.height - 1), [1])))
        reached = corners @ np.linalg.inv(self.matrix)[:2].T
        left, top = np.maximum(reached.min(0).astype(int) - 1, 0).tolist()
        right, bottom = np.minimum(reached.max(0).astype(int) + 3, frame_size[::-1]).tolist()
        values = np.ascontiguousarray(read(slice(top, bottom), slice(left, right)))
        matrix = self.matrix[:2] @ [[1, 0, left], [0, 1, top], [0, 0, 1]]
        blending = cv2.INTER_NEAREST if values.ndim == 2 else cv2.INTER_LINEAR
        turned = cv2.warpAffine(values, matrix, (self.width, self.height), flags=blending)
        return turned.reshape(self.height, self.width, *values.shape[2:])


def camera_matrix(intrinsics: np.ndarray) -> np.ndarray:
    fx, fy, cx, cy = intrinsics
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
