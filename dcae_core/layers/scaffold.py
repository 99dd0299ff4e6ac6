"""Interpolating between the points around each pixel, in tensor operations that run on any device."""

import itertools

import torch
from torch import Tensor

from dcae_core.layers.grid import ACROSS, DOWN, beside

_SHIFTS = [1 << power for power in range(8)]  # In all, 255 pixels
# Whether each quadrant lies down and right, and the axis along which it starts one pixel away. They turn
# like a pinwheel, so that every other pixel is in exactly one.
_QUADRANTS = ((0, 0, ACROSS), (0, 1, DOWN), (1, 1, ACROSS), (1, 0, DOWN))
_FAR = 1e12


def quadrant_points(sparse_m: Tensor) -> list[Tensor]:
    """In turning order, (B, 3, H, W): the rows and columns to the quadrant's nearest point, and its depth.

    Nearest is by the sum of rows and columns. The depth is 0 where the quadrant has no point within reach.
    """
    height, width = sparse_m.shape[2:]
    rows, columns = (torch.arange(size, device=sparse_m.device) for size in (height, width))
    rows, found = rows[:, None], []
    for down, right, starts_along in _QUADRANTS:
        # Counted from the quadrant's far corner, the nearest point has the largest key.
        row, column = height - 1 - rows if down else rows, width - 1 - columns if right else columns
        keys = ((row + column) * height + row + 1).int() * (sparse_m > 0).int()
        for axis, side in ((DOWN, down), (ACROSS, right)):
            keys = beside(keys, axis, 1)[side] if axis == starts_along else keys
            for shift in _SHIFTS:
                keys = keys.maximum(beside(keys, axis, shift)[side])
        code = (keys.long() - 1).clamp_min(0)
        total = code // height
        row = code - total * height
        row, column = height - 1 - row if down else row, width - 1 - total + row if right else total - row
        depth_m = sparse_m.flatten(1).gather(1, (row * width + column).flatten(1)).view_as(sparse_m)
        found.append(
            torch.cat([(row - rows).float(), (column - columns).float(), depth_m * (keys > 0)], dim=1)
        )
    return found


def scaffold(sparse_m: Tensor) -> Tensor:
    """Linear interpolation in a Delaunay triangle of the four quadrants' points; 0 outside them all.

    Of the triangles that hold a pixel, Delaunay's has the least mean square distance to its corners.
    """
    points = [each.split(1, dim=1) for each in quadrant_points(sparse_m)]
    squares = [down * down + right * right for down, right, _ in points]
    depth_m, least = torch.zeros_like(sparse_m), torch.full_like(sparse_m, _FAR)
    for corners in itertools.combinations(range(4), 3):
        a, b, c = (points[at] for at in corners)
        shares = [p[1] * q[0] - p[0] * q[1] for p, q in ((b, c), (c, a), (a, b))]
        area = shares[0] + shares[1] + shares[2]
        holds = (shares[0].minimum(shares[1]).minimum(shares[2]) >= 0) & (area > 0)
        holds = holds & (a[2].minimum(b[2]).minimum(c[2]) > 0)
        mean_m, square = (
            (shares[0] * values[0] + shares[1] * values[1] + shares[2] * values[2]) / area.clamp_min(1)
            for values in ([a[2], b[2], c[2]], [squares[at] for at in corners])
        )
        better = holds & (square < least)
        depth_m, least = torch.where(better, mean_m, depth_m), torch.where(better, square, least)
    return torch.where(sparse_m > 0, sparse_m, depth_m)


def nearest(sparse_m: Tensor) -> tuple[Tensor, Tensor]:
    """The depth of the closest of the four quadrants' points, and the pixels to it. Or 0 for both."""
    depth_m, least = sparse_m, _FAR * (1 - sparse_m.sign())
    for down, right, theirs_m in (each.split(1, dim=1) for each in quadrant_points(sparse_m)):
        square = down * down + right * right
        better = (square < least) & (theirs_m > 0)
        depth_m, least = torch.where(better, theirs_m, depth_m), torch.where(better, square, least)
    return depth_m, least.sqrt() * depth_m.sign()
