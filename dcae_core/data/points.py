"""Choosing among LiDAR points."""

import cv2
import numpy as np

_WINDOW = np.ones((7, 7), np.uint8)
_NO_POINT_M = 1e6
_BEHIND_RATIO, _BEHIND_M = 1.1, 0.5


def see_through(sparse_m: np.ndarray) -> np.ndarray:
    """Mask of the points in (H, W) that lie well behind another point within 3 pixels.

    The LiDAR sits apart from the camera, so it sees background that the image has covered by foreground.
    """
    nearest_m = cv2.erode(np.where(sparse_m > 0, sparse_m, _NO_POINT_M), _WINDOW)
    return sparse_m > nearest_m * _BEHIND_RATIO + _BEHIND_M
