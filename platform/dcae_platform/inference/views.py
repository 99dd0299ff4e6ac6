"""A prediction for the eye: a picture with its scale, and a point cloud."""

import io

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dcae_platform.inference.inputs import Frame
from dcae_platform.report.pictures import coloured_depth, ranges_m, thickened
from dcae_storage.predictions import MARK

_BAR_HEIGHT, _LABEL_HEIGHT, _MARGIN, _LEAST_WIDTH = 14, 20, 24, 320
_CLOSE_M, _FAR_M = (0.01, 1.0), (5.0, 1000.0)  # The scales on either side of a room's and a street's
_TICKS_M = (0.01, 0.03, 0.1, 0.3, 1, 2, 3, 5, 10, 20, 40, 80, 200, 500, 1000)
_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])


def preview(sparse_m: np.ndarray, depth_m: np.ndarray) -> bytes:
    """A JPEG of the input above the prediction. It has one of four fixed scales, so that frames compare."""
    limits, (height, width) = _limits_m(sparse_m), depth_m.shape
    sheet = Image.new("RGB", preview_size(width, height))
    for top, values in ((0, thickened(sparse_m)), (height, depth_m)):
        sheet.paste(Image.fromarray(coloured_depth(values, limits)), (0, top))
    bar_m = np.geomspace(*limits, sheet.width - 2 * _MARGIN)
    top = 2 * height + 6
    sheet.paste(Image.fromarray(coloured_depth(np.tile(bar_m, (_BAR_HEIGHT, 1)), limits)), (_MARGIN, top))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for tick_m in (tick_m for tick_m in _TICKS_M if limits[0] <= tick_m <= limits[1]):
        x = _MARGIN + int(np.abs(bar_m - tick_m).argmin())
        draw.line([x, top, x, top + _BAR_HEIGHT + 2], "white")
        draw.text((x, top + _BAR_HEIGHT + 2), f"{tick_m} m", "white", font, "ma")
    sheet.save(content := io.BytesIO(), "JPEG", quality=92, subsampling=0, comment=MARK)
    return content.getvalue()


def preview_size(width: int, height: int) -> tuple[int, int]:
    return max(width, _LEAST_WIDTH), 2 * height + 8 + _BAR_HEIGHT + _LABEL_HEIGHT


def point_cloud(frame: Frame, depth_m: np.ndarray) -> bytes:
    """A binary PLY in the camera's metres: x right, y down, z ahead. Coloured by the image, or else by depth.

    It starts at the highest measured row, since all above that is guessed.
    """
    rows, columns = np.nonzero((depth_m > 0) & (frame.sparse_m.any(axis=1).cumsum() > 0)[:, None])
    colours = coloured_depth(depth_m, _limits_m(frame.sparse_m)) if frame.image is None else frame.image
    vertices, z = np.empty(len(rows), _VERTEX), depth_m[rows, columns]
    vertices["position"] = np.column_stack([_rays(frame, columns, rows) * z[:, None], z])
    vertices["colour"] = colours[rows, columns]
    return cloud_header(len(vertices), f"comment {MARK}") + vertices.tobytes()


def cloud_header(count: int, *comments: str) -> bytes:
    header = ["ply", "format binary_little_endian 1.0", *comments, f"element vertex {count}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"property uchar {colour}" for colour in ("red", "green", "blue")]
    return "\n".join([*header, "end_header\n"]).encode()


def _rays(frame: Frame, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(N, 2): x and y at a depth of 1."""
    assert frame.intrinsics
    pixels, (fx, fy, cx, cy) = np.column_stack([columns, rows]).astype(float), frame.intrinsics
    if not (frame.lens and len(pixels)):
        return (pixels - (cx, cy)) / (fx, fy)
    undistort = cv2.fisheye.undistortPoints if frame.lens.fisheye else cv2.undistortPoints
    return undistort(pixels[:, None], frame.intrinsics.matrix, np.array(frame.lens.coefficients)).reshape(
        -1, 2
    )


def _limits_m(sparse_m: np.ndarray) -> tuple[float, float]:
    room_m, street_m = (ranges_m(indoor=indoor)[0] for indoor in (True, False))
    if near := [limits for limits in (_CLOSE_M, room_m) if sparse_m.max() <= limits[1]]:
        return near[0]
    return street_m if np.quantile(sparse_m[sparse_m > 0], 0.9) <= street_m[1] else _FAR_M
