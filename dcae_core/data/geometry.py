"""How intrinsics (fx, fy, cx, cy) follow an image. The centre of the top left pixel is (0, 0)."""

import numpy as np


def cropped(intrinsics: np.ndarray, top: int, left: int) -> np.ndarray:
    return intrinsics - (0, 0, left, top)


def flipped(intrinsics: np.ndarray, width: int) -> np.ndarray:
    """For an image mirrored left to right, which shows a world whose x axis is mirrored too."""
    fx, fy, cx, cy = intrinsics
    return np.array([fx, fy, width - 1 - cx, cy])


def resized(intrinsics: np.ndarray, scale_x: float, scale_y: float) -> np.ndarray:
    """An image scales about its corner, which lies half a pixel from the first centre."""
    fx, fy, cx, cy = intrinsics
    return np.array([fx * scale_x, fy * scale_y, (cx + 0.5) * scale_x - 0.5, (cy + 0.5) * scale_y - 0.5])
