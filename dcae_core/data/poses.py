"""How the camera moved between two frames: SIFT matches, LiDAR depth at one end, and PnP with RANSAC."""

from dataclasses import dataclass

import cv2
import numpy as np

from dcae_core.data.crops import camera_matrix
from dcae_core.data.points import farthest_m, nearest_m

_FEATURES = 1000
_BETTER_THAN_SECOND = 0.8
_DEPTH_WINDOW = 5
_SAME_SURFACE = 1.1
_INLIER_PIXELS = 2.0
# RANSAC finds a handful of agreeing matches between any two images.
_MIN_INLIERS = 12


@dataclass(frozen=True)
class Features:
    pixels: np.ndarray  # (N, 2): column and row
    descriptors: np.ndarray  # (N, 128)
    depth_m: np.ndarray  # (N,), 0 where no point is near, or where the points near lie on two surfaces


def find_features(image: np.ndarray, sparse_m: np.ndarray) -> Features:
    """Of a grey or RGB image (H, W, C), in the rows that the LiDAR reaches."""
    top = int(sparse_m.any(axis=1).argmax())
    image, sparse_m = np.ascontiguousarray(image[top:]), sparse_m[top:]
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image
    keypoints, descriptors = cv2.SIFT.create(_FEATURES).detectAndCompute(grey, None)
    if not keypoints:
        return Features(np.empty((0, 2)), np.empty((0, 128), np.float32), np.empty(0))
    pixels = np.array([keypoint.pt for keypoint in keypoints])
    columns, rows = np.minimum(np.rint(pixels).astype(int), np.array(sparse_m.shape[::-1]) - 1).T
    low_m, high_m = (extreme(sparse_m, _DEPTH_WINDOW)[rows, columns] for extreme in (nearest_m, farthest_m))
    depth_m = np.where(high_m <= _SAME_SURFACE * low_m, np.minimum(low_m, high_m), 0)
    return Features(pixels + np.array([0, top]), descriptors, depth_m)


def relative_pose(here: Features, there: Features, intrinsics: np.ndarray) -> np.ndarray | None:
    """[R | t] (3, 4) that takes a point from this camera's axes to the other's, or None if none is found."""
    ranged = np.flatnonzero(here.depth_m)
    if min(len(ranged), len(there.pixels)) < _MIN_INLIERS:
        return None
    matches = [
        (ranged[best.queryIdx], best.trainIdx)
        for best, second in cv2.BFMatcher().knnMatch(here.descriptors[ranged], there.descriptors, k=2)
        if best.distance < _BETTER_THAN_SECOND * second.distance
    ]
    if len(matches) < _MIN_INLIERS:
        return None
    ours, theirs = np.array(matches, np.intp).T
    camera = camera_matrix(intrinsics)
    rays = np.column_stack([here.pixels[ours], np.ones(len(ours))]) @ np.linalg.inv(camera).T
    found, rotation, translation, inliers = cv2.solvePnPRansac(
        rays * here.depth_m[ours, None],
        there.pixels[theirs],
        camera,
        np.zeros(4),
        iterationsCount=500,
        reprojectionError=_INLIER_PIXELS,
    )
    if not found or len(inliers) < _MIN_INLIERS:
        return None
    return np.column_stack([cv2.Rodrigues(rotation)[0], translation])
