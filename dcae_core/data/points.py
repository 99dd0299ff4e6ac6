"""Choosing among LiDAR points."""

import cv2
import numpy as np

_WINDOW, _ENCLOSING_WINDOW = 7, 11
_NO_POINT_M = 1e6
_BEHIND_RATIO, _BEHIND_M = 1.1, 0.5


def nearest_m(sparse_m: np.ndarray, window: int) -> np.ndarray:
    """The smallest depth in the square around each pixel of (H, W); very large where it has no point."""
    return cv2.erode(np.where(sparse_m > 0, sparse_m, _NO_POINT_M), np.ones((window, window), np.uint8))


def farthest_m(sparse_m: np.ndarray, window: int) -> np.ndarray:
    return cv2.dilate(sparse_m, np.ones((window, window), np.uint8))


def see_through(sparse_m: np.ndarray, *, keep_edges: bool = False) -> np.ndarray:
    """Mask of the points in (H, W) that lie well behind another point within 3 pixels.

    The LiDAR sits apart from the camera, so it sees background that the image has covered by foreground.
    Most such points are the true background beside an edge, though, and without them a network learns to
    swell every object. `keep_edges` takes only those that the foreground encloses: a morphological opening.
    """
    front_m = nearest_m(sparse_m, _ENCLOSING_WINDOW if keep_edges else _WINDOW)
    front_m = farthest_m(front_m, _ENCLOSING_WINDOW) if keep_edges else front_m
    return sparse_m > front_m * _BEHIND_RATIO + _BEHIND_M
