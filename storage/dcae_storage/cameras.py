"""Cameras, and the sparse depth maps that they see of a scan."""

from typing import NamedTuple

import numpy as np

Size = tuple[int, int]  # Height and width
Numbers = tuple[float, ...]

_NEAREST_M = 0.001
_WIDEST_RADIUS = 12.0  # The tangent of 85 degrees


class Intrinsics(NamedTuple):
    """A pinhole camera in pixels; the centre of the top left pixel is (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])


class Lens(NamedTuple):
    """OpenCV's distortion: k1, k2, p1, p2, k3, k4, k5 and k6, or a fisheye's k1 to k4."""

    coefficients: Numbers
    fisheye: bool = False

    def distort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the rays (x, y, 1). NaN past the radius at which the formula folds back into the image."""
        radius, tried = np.hypot(x, y), np.linspace(0, _WIDEST_RADIUS, 4096)
        folds = np.append(np.diff(tried * self._gain(tried)) <= 0, True)
        gain = self._gain(np.where(radius <= tried[folds.argmax()], radius, np.nan))
        if self.fisheye:
            return x * gain, y * gain
        p1, p2 = self.coefficients[2:4]
        return (
            x * gain + 2 * p1 * x * y + p2 * (radius**2 + 2 * x**2),
            y * gain + 2 * p2 * x * y + p1 * (radius**2 + 2 * y**2),
        )

    def _gain(self, radius: np.ndarray) -> np.ndarray:
        if self.fisheye:
            radius = np.maximum(radius, 1e-9)
            angle = np.arctan(radius)
            return angle / radius * np.polyval([*self.coefficients[::-1], 1], angle**2)
        k1, k2, _, _, k3, k4, k5, k6 = (*self.coefficients, 0, 0, 0, 0)[:8]
        return np.polyval([k3, k2, k1, 1], radius**2) / np.polyval([k6, k5, k4, 1], radius**2)


class View(NamedTuple):
    """All that decides, beside its points, a scan's depth map."""

    projection: Numbers  # Row-major 3x4, from the scanner's metres to (u z, v z, z), before any distortion
    size: Size
    intrinsics: Intrinsics | None = None  # Needed with a lens
    lens: Lens | None = None

    def project(self, points_m: np.ndarray) -> np.ndarray:
        """(N, 3) to float32 (H, W). Points behind the camera are dropped, and the nearest wins a pixel."""
        matrix, (height, width) = np.reshape(self.projection, (3, 4)), self.size
        seen = matrix[:, :3] @ points_m.T + matrix[:, 3:]
        u, v, z = seen.compress(seen[2] > _NEAREST_M, axis=1)
        u, v = u / z, v / z
        if self.lens and self.intrinsics:
            fx, fy, cx, cy = self.intrinsics
            x, y = self.lens.distort((u - cx) / fx, (v - cy) / fy)
            u, v = fx * x + cx, fy * y + cy
        columns, rows = np.rint(u), np.rint(v)
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        places = (rows[inside] * width + columns[inside]).astype(int)
        depth_m = np.zeros(height * width, np.float32)
        depth_m[places] = np.inf
        np.minimum.at(depth_m, places, z[inside].astype(np.float32))
        return depth_m.reshape(self.size)
