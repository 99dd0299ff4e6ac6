"""Which beam of a spinning LiDAR each point of a projected scan came from.

Seen from the sensor, all points of a beam have one elevation. A depth map says neither where the sensor sat
nor how it was tilted, so both are fitted: the right values make the histogram of elevations a comb.
"""

import itertools

import cv2
import numpy as np

# The sensor's place relative to KITTI's left and right colour cameras (x right, z ahead). Rough values do.
_SIDEWAYS_M, _BEHIND_M = (0.06, -0.47), 0.27
# Roll and pitch in radians, and the height above the camera in metres: their centre, and the grid's reach.
_CENTRE, _REACH, _GRID = np.array([0, 0, 0.15]), np.array([0.02, 0.024, 0.2]), (21, 9, 11)
_BIN = np.radians(0.08)
_NEAREST_BEAMS = np.radians(0.18)
_FITTED_POINTS = 1500
_BINS, _AT_ONCE = 1024, 16  # The histograms of so many candidates stay in the processor's cache.


def beam_numbers(sparse_m: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """For each point of (H, W), in the order of `np.nonzero`, its beam, counted from the top one in view."""
    fx, fy, cx, cy = intrinsics
    rows, columns = np.nonzero(sparse_m)
    if not len(rows):
        return rows
    depth_m = sparse_m[rows, columns].astype(np.float64)
    x, y, z = (columns - cx) * depth_m / fx, (rows - cy) * depth_m / fy, depth_m + _BEHIND_M
    _, angles = max((_levelled(x - sideways, y, z) for sideways in _SIDEWAYS_M), key=lambda fit: fit[0])

    fine = ((angles - angles.min()) * 4 / _BIN).astype(int)
    counts = np.bincount(fine).astype(np.float32)[None]
    density = cv2.GaussianBlur(counts, (0, 0), 2, borderType=cv2.BORDER_CONSTANT)
    around = cv2.dilate(density, np.ones((1, 2 * round(_NEAREST_BEAMS * 4 / _BIN) + 1), np.uint8))
    # Of equal neighbouring maxima only the first counts, or a beam would be two.
    rising = np.diff(density, prepend=-1) > 0
    peaks = np.flatnonzero((density == around) & rising & (density > 0.02 * density.max()))
    return np.searchsorted((peaks[:-1] + peaks[1:]) / 2, fine)


def _levelled(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
    """How comb-like the best fit is, and each point's angle below the sensor's horizon under it."""
    range_m = np.hypot(x, z)
    angles, effects = np.arctan2(y, range_m), np.stack([x, z, np.ones_like(x)]) / range_m
    few = slice(None, None, max(1, len(x) // _FITTED_POINTS))
    best, reach, grid, width = _CENTRE, _REACH, _GRID, _BIN
    for _ in range(4):
        axes = [np.linspace(-1, 1, count) for count in grid]
        candidates = best + reach * np.array(list(itertools.product(*axes)))
        sharpness = _sharpness(candidates, angles[few] / width, effects[:, few] / width)
        best, reach, grid, width = (
            candidates[np.argmax(sharpness)],
            2 * reach / (np.array(grid) - 1),
            (5, 5, 5),
            _BIN / 2,
        )
    return float(sharpness.max()), angles + best @ effects


def _sharpness(candidates: np.ndarray, angles: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """For each candidate, the sum of the squared counts in its histogram. The angles are in bins."""
    weights = np.column_stack([candidates, np.ones(len(candidates))])
    terms, sums = np.vstack([effects, angles + _BINS // 2]), []
    for first in range(0, len(weights), _AT_ONCE):
        bins = (weights[first : first + _AT_ONCE] @ terms).clip(0, _BINS - 1).astype(np.intp)
        bins += _BINS * np.arange(len(bins))[:, None]
        counts = np.bincount(bins.ravel(), minlength=_BINS * len(bins)).reshape(-1, _BINS)
        sums.append(np.vecdot(counts, counts))
    return np.concatenate(sums)
