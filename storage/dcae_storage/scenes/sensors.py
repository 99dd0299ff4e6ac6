"""A camera and a 64-beam LiDAR, by ray casting."""

import itertools
from dataclasses import dataclass

import numpy as np

from dcae_storage.scenes.street import Solid, Surface

# Above, behind and beside the camera. The LiDAR therefore sees background that the camera cannot, and
# those points land among the foreground's in the image, as in KITTI.
LIDAR_OFFSET_M = np.array([0.06, -0.08, -0.27], np.float32)
_BEAMS_DEG = np.concatenate([np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])
_AZIMUTH_STEP_DEG = 0.18
_RANGE_M = 80.0
_RANGE_NOISE_M = 0.015
_DROPPED = 0.05

_SUN = np.array([-0.5, -0.75, -0.43], np.float32)
_HAZE = np.array([0.78, 0.85, 0.93], np.float32)[:, None]
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)), np.float32)


@dataclass(frozen=True)
class Camera:
    height: int
    width: int
    focal: float
    cx: float
    cy: float
    rotation: np.ndarray | None = None  # From its axes to the world's; None looks straight ahead.

    @classmethod
    def like_kitti(cls, shrink: int) -> Camera:
        return cls(352 // shrink, 1216 // shrink, 720 / shrink, 600.25 / shrink, 150.25 / shrink)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns of points (3, N)."""
        return self.focal * points[1] / points[2] + self.cy, self.focal * points[0] / points[2] + self.cx

    def window(self, solid: Solid, position: np.ndarray) -> tuple[slice, slice]:
        """The pixels that the solid can cover."""
        if self.rotation is not None:
            return slice(None), slice(None)
        corners = (solid.centre - position + _CORNERS * solid.half_size).T
        corners[2] = np.maximum(corners[2], 1e-3)
        rows, columns = (
            slice(int(np.clip(values.min(), 0, size)), int(np.clip(values.max() + 2, 0, size)))
            for values, size in zip(self.project(corners), (self.height, self.width), strict=True)
        )
        return rows, columns


def photograph(street: list[Solid], camera: Camera, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A uint8 (H, W, 3) image, and the depth of each pixel in metres, 0 for the sky."""
    rows, columns = np.indices((camera.height, camera.width), np.float32)
    rays = np.stack([(columns - camera.cx) / camera.focal, (rows - camera.cy) / camera.focal, rows * 0 + 1])
    if camera.rotation is not None:
        rays = np.tensordot(camera.rotation, rays, 1)
    depth_m = np.full(rows.shape, np.inf, np.float32)
    seen = np.full(rows.shape, -1, np.int16)
    windows = [camera.window(solid, position) for solid in street]
    for number, (solid, window) in enumerate(zip(street, windows, strict=True)):
        distance = solid.distance(position, rays[:, *window])
        seen[window][distance < depth_m[window]] = number
        np.minimum(depth_m[window], distance, out=depth_m[window])

    image = _HAZE[..., None] + np.array([0.9, 0.6, 0.1], np.float32)[:, None, None] * np.minimum(rays[1], 0)
    for number, (solid, window) in enumerate(zip(street, windows, strict=True)):
        pixels = seen[window] == number
        distance = depth_m[window][pixels]
        points = position[:, None] + rays[:, *window][:, pixels] * distance
        light = 0.55 + 0.55 * np.maximum(_SUN @ solid.normals(points), 0)
        colour = solid.colour[:, None] * light * _texture(solid.surface, points)
        image[:, *window][:, pixels] = colour + (_HAZE - colour) * np.minimum(distance / 350, 1)
    pixels = (np.clip(image, 0, 1) * 255).astype(np.uint8).transpose(1, 2, 0)
    return pixels, np.where(seen >= 0, depth_m, 0)


def scan(street: list[Solid], camera: Camera, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One LiDAR sweep projected into the image: (H, W) metres, 0 where no point lands."""
    # Fewer pixels get fewer beams, so that a small frame is as sparse as a full one.
    shrink = round(1216 / camera.width)
    elevation = np.radians(_BEAMS_DEG[::shrink])[:, None]
    azimuth = np.arange(-44, 44, _AZIMUTH_STEP_DEG * shrink)
    azimuth = np.radians(azimuth + rng.uniform(0, _AZIMUTH_STEP_DEG * shrink, elevation.shape))
    flat = np.cos(elevation)
    directions = np.broadcast_arrays(flat * np.sin(azimuth), -np.sin(elevation), flat * np.cos(azimuth))
    rays = np.stack(directions).reshape(3, -1).astype(np.float32)
    ranges = np.min([solid.distance(position + LIDAR_OFFSET_M, rays) for solid in street], axis=0)
    returned = (ranges < _RANGE_M) & (rng.random(ranges.shape) > _DROPPED)
    ranges = ranges[returned] + rng.normal(0, _RANGE_NOISE_M, returned.sum())
    points = LIDAR_OFFSET_M[:, None] + rays[:, returned] * ranges
    rows, columns = (np.rint(values).astype(int) for values in camera.project(points))
    inside = (rows >= 0) & (rows < camera.height) & (columns >= 0) & (columns < camera.width)
    nearest = np.full((camera.height, camera.width), np.inf)
    np.minimum.at(nearest, (rows[inside], columns[inside]), points[2, inside])
    return np.where(np.isfinite(nearest), nearest, 0).astype(np.float32)


def _texture(surface: Surface, points: np.ndarray) -> np.ndarray:
    """Brightness as a function of the world position, so that it stays put from frame to frame."""
    x, y, z = points
    grain = np.sin(11 * x + 3 * np.sin(7 * z)) * np.sin(9 * z + 13 * y + 2 * np.sin(5 * x))
    if surface == "road":
        marking = (np.abs(np.abs(x) - 1.8) < 0.08) & (z % 6 < 3)
        return 1 + 0.07 * grain + 1.3 * marking
    if surface == "facade":
        window = ((x + z) % 2.6 < 1.2) & ((-y) % 3 < 1.4)
        return 1 + 0.04 * grain - 0.6 * window
    return 1 + (0.45 if surface == "leaves" else 0.06) * grain
