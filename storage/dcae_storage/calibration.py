"""A camera with the scanner's place beside it, and whether it fits an image."""

from dataclasses import dataclass, replace

import numpy as np

from dcae_storage.cameras import Intrinsics, Lens, Numbers, Size, View
from dcae_storage.codec import MAX_PIXELS
from dcae_storage.errors import DataError


@dataclass(frozen=True)
class Calibration:
    intrinsics: Intrinsics
    projection: Numbers | None = None  # Row-major 3x4, from the scanner's metres to (u z, v z, z)
    lens: Lens | None = None
    size: Size | None = None  # Of the images that it is for, if it says so
    source: str = "the layout's calibration"  # For messages
    # Where the axes of the rig's poses lie in this camera's. KITTI's poses are those of its camera 0.
    offset_m: Numbers = (0, 0, 0)
    no_projection: str = "It needs the LiDAR's pose in the camera's axes."  # Why there is none

    def resized(self, size: Size) -> Calibration:
        """For images of `size`, if it is normalised, or states another size of the same shape."""
        (height, width), (fx, _, cx, cy) = size, self.intrinsics
        if max(abs(cx), abs(cy)) <= 1 and fx < 10 < min(size):
            change = np.diag([width, height, 1.0])
        elif self.size and self.size != size and _same_shape(self.size, size):
            across, down = width / self.size[1], height / self.size[0]
            change = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
        else:
            return self
        (fx, _, cx), (_, fy, cy), _ = (change @ self.intrinsics.matrix).tolist()
        projection = self.projection and tuple((change @ np.reshape(self.projection, (3, 4))).flat)
        return replace(self, intrinsics=Intrinsics(fx, fy, cx, cy), projection=projection, size=size)

    def misfit(self, size: Size) -> str | None:
        """Why it cannot be the camera of images of `size`."""
        (height, width), (_, _, cx, cy) = size, self.intrinsics
        if self.size == size:
            return None
        if self.size:
            return (
                f"The camera matrix in {self.source} is for images of {self.size[1]}x{self.size[0]}, and the "
                f"frame's size is {width}x{height}. Give the matrix of the cropped or resized image."
            )
        right, down = cx / width - 0.5, cy / height - 0.5
        # Resizing moves both the same way. Cutting off the sky, which is common, moves one.
        if abs(right) < 0.2 and down < 0.5 and (abs(right) < 0.1 or down * np.sign(right) < 0.05):
            return None
        return (
            f"The camera matrix in {self.source} has its centre at ({cx:.0f}, {cy:.0f}), which does not fit "
            f"the frame's size of {width}x{height}. Add the size that it was calibrated for, as "
            "image_width and image_height; a resized image is then read rightly."
        )


def view_of_scan(scan: object, calibration: Calibration | None, size: Size | None) -> View:
    """`size` is that of the scan's image, if it has one."""
    if not calibration:
        raise DataError(
            f"{scan} is a point cloud, and has no calibration. Put one beside it, under its name or as "
            "calib.txt, calib.json or calib.yaml, or give it with --calib."
        )
    if not calibration.projection:
        raise DataError(f"Cannot project {scan} by {calibration.source}. {calibration.no_projection}")
    if not (size := size or calibration.size):
        raise DataError(
            f"{scan} has no image, so the size of its depth map is unknown. Put the image beside it under "
            "the same name, or give --size WIDTHxHEIGHT."
        )
    if size[0] * size[1] > MAX_PIXELS:
        raise DataError(
            f"{size[1]}x{size[0]} is over the limit of {MAX_PIXELS:,} pixels. Check {calibration.source}."
        )
    fitted = calibration.resized(size)
    if misfit := fitted.misfit(size):
        raise DataError(f"Cannot project {scan}. {misfit}")
    return View(tuple(map(float, fitted.projection or ())), size, fitted.intrinsics, fitted.lens)


def _same_shape(one: Size, other: Size) -> bool:
    """To the pixel. A few pixels less of both is a crop, not a smaller picture."""
    factor = other[1] / one[1]
    return abs(one[0] * factor - other[0]) <= max(factor, 1) and abs(factor - 1) > 0.05
