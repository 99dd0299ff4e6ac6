"""A prediction for the eye: a picture with its scale, and a point cloud."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dcae_platform.report.pictures import coloured_depth, ranges_m, thickened
from dcae_platform.serving.inputs import Frame

_BAR_HEIGHT, _LABEL_HEIGHT, _MARGIN, _LEAST_WIDTH = 14, 20, 24, 320
_INDOOR_M = 10
_TICKS_M = (1, 2, 3, 5, 10, 20, 40, 80)
_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])


def preview(sparse_m: np.ndarray, depth_m: np.ndarray) -> bytes:
    """A JPEG of the input above the prediction. It has one of two fixed scales, so that frames compare."""
    limits, (height, width) = _limits_m(sparse_m), depth_m.shape
    sheet = Image.new("RGB", (max(width, _LEAST_WIDTH), 2 * height + 8 + _BAR_HEIGHT + _LABEL_HEIGHT))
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
    sheet.save(content := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return content.getvalue()


def point_cloud(frame: Frame, depth_m: np.ndarray) -> bytes:
    """A binary PLY in the camera's metres: x right, y down, z ahead. Coloured by the image, or else by depth.

    It starts at the highest measured row, since all above that is guessed.
    """
    assert frame.intrinsics
    fx, fy, cx, cy = frame.intrinsics
    rows, columns = np.nonzero((depth_m > 0) & (frame.sparse_m.any(axis=1).cumsum() > 0)[:, None])
    colours = coloured_depth(depth_m, _limits_m(frame.sparse_m)) if frame.image is None else frame.image
    vertices, z = np.empty(len(rows), _VERTEX), depth_m[rows, columns]
    vertices["position"] = np.column_stack([(columns - cx) / fx * z, (rows - cy) / fy * z, z])
    vertices["colour"] = colours[rows, columns]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"property uchar {colour}" for colour in ("red", "green", "blue")]
    return "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes()


def _limits_m(sparse_m: np.ndarray) -> tuple[float, float]:
    return ranges_m(indoor=bool(sparse_m.max() <= _INDOOR_M))[0]
