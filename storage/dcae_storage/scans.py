"""Velodyne scans, and the sparse depth maps that a camera sees of them."""

from typing import NamedTuple

import numpy as np

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError

MAX_POINTS = 10_000_000
POINT_BYTES = 16
_NEAREST_M = 0.1


class View(NamedTuple):
    projection: tuple[float, ...]  # Row-major 3x4, from the scanner's metres to (u z, v z, z)
    height: int
    width: int


def project(path: Location, content: bytes, view: View) -> np.ndarray:
    """float32 (H, W) metres. Points behind the camera are dropped, and the nearest wins a pixel."""
    if len(content) > MAX_POINTS * POINT_BYTES:
        raise DataError(f"{path} has over {MAX_POINTS:,} points, which is the limit. Thin it out.")
    cure = "A scan is float32 x, y, z and reflectance, in metres, for each point."
    if not content or len(content) % POINT_BYTES:
        raise DataError(f"{path} has {len(content):,} bytes, which is no number of points. {cure}")
    points = np.frombuffer(content, "<f4").reshape(-1, 4)[:, :3]
    points = points[np.isfinite(points).all(axis=1)]
    if np.abs(points).max(initial=0) > 1e4:  # As the bytes of float64 or of text read
        raise DataError(f"{path} has points that lie kilometres away. {cure}")
    matrix = np.reshape(view.projection, (3, 4))
    seen = points @ matrix[:, :3].T + matrix[:, 3]
    seen = seen[seen[:, 2] > _NEAREST_M]
    columns, rows = np.rint(seen[:, :2] / seen[:, 2:]).T
    inside = (columns >= 0) & (columns < view.width) & (rows >= 0) & (rows < view.height)
    depth_m = np.full((view.height, view.width), np.inf, np.float32)
    np.minimum.at(depth_m, (rows[inside].astype(int), columns[inside].astype(int)), seen[inside, 2])
    return np.nan_to_num(depth_m, posinf=0)
