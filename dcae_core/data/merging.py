"""Denser targets without labels: the sweeps of nearby frames, moved into one frame's camera."""

from functools import partial

import numpy as np

from dcae_core.config import DataConfig, RunConfig
from dcae_core.data.crops import camera_matrix
from dcae_core.data.points import farthest_m, nearest_m
from dcae_core.data.source import ALL, MovingFrames

_NEAREST_M = 0.1
_AGREEMENT_WINDOW, _AGREEMENT = 9, 0.05
# Merged points are dense, so a small window finds the hidden ones. A larger one teaches a bias to the near.
_OCCLUSION_WINDOW, _BEHIND_RATIO, _BEHIND_M = 3, 1.05, 0.2
_CROPS_PER_FRAME = 32


def frames_to_use(config: RunConfig, total: int) -> np.ndarray:
    """Finding poses and merging cost far more than a crop, so a short run on merged scans revisits fewer."""
    most = max(config.budget.steps * config.budget.batch_size // _CROPS_PER_FRAME, 1)
    count = most if config.data.merges and 2 * most < total else total
    return np.linspace(0, total - 1, count).round().astype(int)


def merged_crop(
    frames: MovingFrames, settings: DataConfig, index: int, rows: slice, columns: slice
) -> np.ndarray:
    tests = {"drop_disagreeing": settings.drop_disagreeing, "drop_see_through": settings.drop_see_through}
    name = "-".join(["merged", str(settings.sweeps), *filter(tests.get, tests)])
    return frames.kept(name, index, rows, columns, partial(merged_m, frames, index, settings.sweeps, **tests))


def nearby_poses(frames: MovingFrames, index: int, count: int) -> dict[int, np.ndarray]:
    """4x4 from the frame's camera to those of the `count` nearest frames that a chain of poses reaches."""
    found, front = {index: np.eye(4)}, [index]
    while front and len(found) <= count:
        reached = []
        for start in front:
            for other, pose in frames.motion(start).poses.items():
                if other not in found:
                    found[other] = np.vstack([pose, (0, 0, 0, 1)]) @ found[start]
                    reached.append(other)
        front = sorted(reached, key=lambda other: -abs(other - index))
    nearest = sorted(found, key=lambda other: abs(other - index))[1 : count + 1]
    return {other: found[other] for other in nearest}


def merged_m(
    frames: MovingFrames, index: int, count: int, *, drop_disagreeing: bool, drop_see_through: bool
) -> np.ndarray:
    """The frame's points and those of `count` others, as (H, W). In each pixel the nearest wins.

    A point disagrees if the frame's own points around it are all nearer, or all farther: its object has
    moved, or is hidden from here. Where the frame has no points, as on dark cars, every point counts.
    """
    own_m = frames.sparse_m(index, ALL, ALL)
    camera, (height, width) = camera_matrix(frames.intrinsics(index)), own_m.shape
    low_m, high_m = nearest_m(own_m, _AGREEMENT_WINDOW), farthest_m(own_m, _AGREEMENT_WINDOW)
    target_m = np.where(own_m > 0, own_m, np.inf)
    for other, pose in nearby_poses(frames, index, count).items():
        theirs_m = frames.sparse_m(other, ALL, ALL)
        rows, columns = np.divmod(np.flatnonzero(theirs_m > 0), theirs_m.shape[1])
        depth_m = theirs_m[rows, columns]
        rays = np.linalg.inv(camera_matrix(frames.intrinsics(other))) @ [columns, rows, np.ones_like(rows)]
        seen = camera @ pose[:3, :3].T @ (rays * depth_m - pose[:3, 3:])
        x, y, z = seen[:, seen[2] > _NEAREST_M]
        rows, columns = np.rint(y / z).astype(int), np.rint(x / z).astype(int)
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        places, depth_m = (rows * width + columns)[inside], z[inside].astype(np.float32)
        if drop_disagreeing:
            low, high = low_m.take(places), high_m.take(places)
            agrees = (high == 0) | ((depth_m > low * (1 - _AGREEMENT)) & (depth_m < high * (1 + _AGREEMENT)))
            places, depth_m = places[agrees], depth_m[agrees]
        np.minimum.at(target_m.reshape(-1), places, depth_m)
    target_m[np.isinf(target_m)] = 0
    if drop_see_through:
        target_m[target_m > nearest_m(target_m, _OCCLUSION_WINDOW) * _BEHIND_RATIO + _BEHIND_M] = 0
    return target_m
