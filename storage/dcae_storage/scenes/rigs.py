"""Frames of random scenes, each from a rig of its own: another LiDAR, another camera, another mounting."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from dcae_storage.scenes import clutter

HEIGHT, WIDTH = 160, 512
_LEAST_FOCAL = 220.0  # A view of 99 degrees


def rig_frame(number: int) -> np.ndarray:
    """float32 (2, HEIGHT, WIDTH) metres: the projected points, and the truth where they could return."""
    rng = np.random.default_rng([number, HEIGHT])
    indoor = rng.random() < 0.08
    things = clutter.room(rng) if indoor else clutter.outdoors(rng)

    # In radians: the steps between a beam's points and between beams. Most rigs are near the common ones.
    across, down = np.radians(0.18), np.radians(rng.uniform(0.33, 0.5) * rng.choice([1, 1, 1, 2, 4]))
    if rng.random() < 0.35:
        across = np.radians(_log_uniform(rng, 0.1, 0.45))
        down = across * _log_uniform(rng, 0.8, 12)
    kept = 1 if rng.random() < 0.75 or down > 3 * across else _log_uniform(rng, 0.03, 1)
    focal = max(rng.uniform(3, 5.2) / np.sqrt(across * down / kept), _LEAST_FOCAL)
    half_view = np.arctan(WIDTH / 2 / focal)
    top = np.radians(rng.uniform(1.5, 3) if rng.random() < 0.7 and not indoor else rng.uniform(3, 25))
    # The frame is a window on the camera's image, mostly about the horizon, where the large errors are.
    horizon = min(focal * top + 12, 0.6 * HEIGHT) - rng.choice([0, 0, 1]) * rng.uniform(0, 0.18 * focal)
    yaw = rng.uniform(-1, 1) * min(np.radians(80) - half_view, np.radians(40))
    turn = Rotation.from_euler("zxy", [rng.normal(0, 0.015), rng.normal(0, 0.012), yaw]).as_matrix()
    position = np.array([rng.normal(0, 0.8), rng.uniform(-0.3, 0.3), rng.uniform(-3, 3)]) * (
        0.2 if indoor else 1
    )
    offset = np.array([rng.normal(0, 0.3), rng.uniform(-0.3, 0.03), rng.uniform(-0.6, 0.05)])
    offset *= rng.choice([0, 0.2] if indoor else [0, 0.4, 0.7, 1, 1, 1, 1.5])
    range_m = rng.uniform(70, 130)

    rows, columns = np.indices((HEIGHT, WIDTH)).reshape(2, -1)
    pixels = np.stack([(columns - WIDTH / 2) / focal, (rows - horizon) / focal, np.ones(len(rows))])
    truth_m, reflectivity = clutter.cast(things, position, turn @ pixels, rng)
    in_view = -pixels[1] < np.tan(top) * np.hypot(pixels[0], 1) + 2 / focal
    truth_m[~in_view | (truth_m > np.minimum(1.3 * reflectivity * range_m, min(range_m, 90)))] = 0

    elevation = np.arange(top, -np.arctan((HEIGHT - horizon) / focal) - 0.06, -down)[:, None]
    elevation = elevation + rng.normal(0, rng.uniform(0, 0.2) * min(down, 0.008), elevation.shape)
    azimuth = np.arange(-half_view - 0.08, half_view + 0.08, across) + rng.uniform(0, across, elevation.shape)
    if rng.random() < (0.7 if indoor else 0.08):  # No beams, as from solid-state sensors and tracked features
        elevation = elevation + rng.uniform(-2, 2, azimuth.shape) * down
        azimuth = azimuth + rng.uniform(-2, 2, azimuth.shape) * across
    rays = _rays(elevation, azimuth)
    # The sensor spins about an axis that is not quite the camera's.
    tilt = Rotation.from_rotvec(rng.normal(0, 0.008, 3)).as_matrix()
    ranges_m, reflectivity = clutter.cast(things, position + turn @ offset, turn @ tilt @ rays, rng)
    returned = ranges_m < np.minimum(reflectivity * rng.uniform(0.5, 1.5, len(ranges_m)), 1) * range_m
    returned &= rng.random(len(ranges_m)) < kept * rng.uniform(0.88, 1)

    # Each beam has its own small errors of range and direction, and so has the calibration.
    def of_beams(spread: float) -> np.ndarray:
        return rng.normal(0, spread * rng.uniform(0.2, 1.5), (len(azimuth), 1))

    noise_m = of_beams(0.015) + rng.normal(0, rng.uniform(0.005, 0.025), azimuth.shape)
    told = _rays(
        elevation + of_beams(3e-4) + rng.normal(0, 2e-4), azimuth + of_beams(1e-3) + rng.normal(0, 4e-4)
    )
    ranges_m = ranges_m + noise_m.ravel() * (0.3 if indoor else 1)
    x, y, z = offset[:, None] + tilt @ told[:, returned] * ranges_m[returned]
    rows, columns = (
        np.rint(focal * y / z + horizon).astype(int),
        np.rint(focal * x / z + WIDTH / 2).astype(int),
    )
    inside = (z > 0.3) & (rows >= 0) & (rows < HEIGHT) & (columns >= 0) & (columns < WIDTH)
    sparse_m = np.full((HEIGHT, WIDTH), np.inf)
    np.minimum.at(sparse_m, (rows[inside], columns[inside]), z[inside])
    return np.nan_to_num(np.stack([sparse_m, _as_measured(truth_m.reshape(HEIGHT, WIDTH))]), posinf=0).astype(
        np.float32
    )


def _as_measured(truth_m: np.ndarray) -> np.ndarray:
    """As truth from merged scans is, where the nearest of a pixel's points wins.

    A pixel leans toward its nearer side, and the background right beside an edge has no sure depth.
    """
    holed_m = np.where(truth_m > 0, truth_m, 1e3).astype(np.float32)
    beside_m, around_m = (
        cv2.erode(holed_m, cv2.getStructuringElement(shape, (3, 3)))
        for shape in (cv2.MORPH_CROSS, cv2.MORPH_RECT)
    )
    return np.where(holed_m > 1.15 * around_m + 0.3, 0, truth_m + 0.25 * (beside_m - truth_m)) * (truth_m > 0)


def _rays(elevation: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    flat = np.cos(elevation)
    directions = np.broadcast_arrays(flat * np.sin(azimuth), -np.sin(elevation), flat * np.cos(azimuth))
    return np.stack(directions).reshape(3, -1)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
