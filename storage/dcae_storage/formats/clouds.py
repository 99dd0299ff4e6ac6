"""Point clouds: raw floats in a .bin, .pcd and .ply."""

import io
import re
import struct
import warnings
from typing import NamedTuple

import numpy as np

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError

SUFFIXES = (".bin", ".pcd", ".ply")
MAX_POINTS = 10_000_000
FLOATS_A_POINT = range(3, 7)
_FARTHEST_M = 1e4
_CURE = "A .bin scan has 3 to 6 float32 numbers for each point, of which the first are x, y and z in metres."
# Longer records are tried too, so that they are refused rather than read as their divisors.
_PERIODS, _COMMON_PERIOD, _SAMPLED_STRETCHES = (3, 4, 5, 6, 7, 8, 9, 10, 12, 16), 5040, 4
_TOO_FEW_FLOATS, _KITTI_FLOATS = 120, 4


class Cloud(NamedTuple):
    points_m: np.ndarray  # (N, 3): x, y and z in the scanner's axes


def read_cloud(path: Location, content: bytes) -> Cloud:
    suffix = path.suffix.lower()
    if suffix == ".bin":
        return Cloud(_from_floats(path, content))
    if not (stated := re.search(rb"^(?:POINTS|element vertex)\s+(\d{1,20})", content[:65536], re.MULTILINE)):
        raise DataError(f"{path} has no {suffix} header that counts its points. Save it again.")
    _require_few(path, count := int(stated[1]))
    try:
        points_m = (_from_pcd if suffix == ".pcd" else _from_ply)(content) if count else np.zeros((0, 3))
    except (ValueError, LookupError, TypeError, RuntimeError, MemoryError, struct.error) as error:
        raise DataError(f"{path} is not a whole {suffix} file with x, y and z. Save it again.") from error
    if points_m.shape != (count, 3):
        raise DataError(f"{path} holds {len(points_m):,} of its {count:,} points. Copy it again.")
    return Cloud(points_m)


def returns_of(path: Location, cloud: Cloud) -> np.ndarray:
    """The points that were measured. Drivers write NaN or the origin for a beam that met nothing."""
    _require_few(path, len(cloud.points_m))
    x, y, z = np.abs(cloud.points_m.T)
    reach_m = np.maximum(np.maximum(x, y), z)
    measured = np.isfinite(reach_m) & (reach_m > 0)
    if reach_m.max(initial=0, where=measured) > _FARTHEST_M:  # As the bytes of float64 or of text read
        cure = _CURE if path.suffix.lower() == ".bin" else "Give x, y and z in metres from the scanner."
        raise DataError(f"{path} has points that lie kilometres away. {cure}")
    return cloud.points_m if measured.all() else cloud.points_m[measured]


def _require_few(path: Location, count: int) -> None:
    if count > MAX_POINTS:
        raise DataError(f"{path} has over {MAX_POINTS:,} points, which is the limit. Thin it out.")


def _from_pcd(content: bytes) -> np.ndarray:
    from pypcd4 import PointCloud

    if text := re.search(rb"^DATA ascii\s*\n", content[:65536], re.MULTILINE):
        # The library takes exactly one space between numbers.
        lines = content[text.end() :].splitlines()
        content = content[: text.end()] + b"\n".join(b" ".join(line.split()) for line in lines)
    with warnings.catch_warnings(action="ignore"):
        records = np.atleast_1d(PointCloud.from_fileobj(io.BytesIO(content)).pc_data)
    return np.column_stack([records[axis] for axis in "xyz"])


def _from_ply(content: bytes) -> np.ndarray:
    from trimesh.exchange.ply import load_ply

    return np.asarray(
        load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)["vertices"], float
    )


def _from_floats(path: Location, content: bytes) -> np.ndarray:
    values = np.frombuffer(content, "<f4", len(content) // 4)
    fitting = [count for count in FLOATS_A_POINT if content and len(content) % (4 * count) == 0]
    if len(values) < _TOO_FEW_FLOATS:
        count = _KITTI_FLOATS if _KITTI_FLOATS in fitting else None
    else:
        count = _period(values) or (fitting[0] if len(fitting) == 1 else None)
    if count == 3 and 6 in fitting and _are_normals(values.reshape(-1, 6)[:100, 3:]):
        count = 6  # At close range, normals have the signs and magnitudes of points.
    if count is None:
        raise DataError(
            f"Cannot tell how many numbers a point has in {path} ({len(content):,} bytes). {_CURE} "
            "Or save them with numpy.save, as (N, 3)."
        )
    if count not in fitting:
        cause = "its last point is cut off" if count in FLOATS_A_POINT else "that is too many"
        raise DataError(f"{path} seems to have {count} numbers a point, and {cause}. {_CURE}")
    return values.reshape(-1, count)[:, :3]


def _are_normals(vectors: np.ndarray) -> bool:
    return bool(np.allclose(np.linalg.norm(vectors.astype(float), axis=1), 1, atol=1e-3))


def _period(values: np.ndarray) -> int | None:
    """How many numbers a point has, which the file does not say. None if nothing shows it.

    In rows of the right length, each column has signs and magnitudes of its own, and in rows of a wrong
    length they are mixed. Multiples of the right length do as well, but repeat the columns of x and y.
    """
    stretches = values[None]
    if len(values) >= _COMMON_PERIOD:
        stretches = values[: len(values) // _COMMON_PERIOD * _COMMON_PERIOD].reshape(-1, _COMMON_PERIOD)
        stretches = stretches[:: -(-len(stretches) // _SAMPLED_STRETCHES)]
    finite = np.where(np.isfinite(stretches), stretches, 0)
    traits = np.stack([np.sign(finite), np.log1p(np.abs(finite))])
    traits -= traits.mean((1, 2), keepdims=True)
    traits = traits.mean(1) / (np.sqrt(np.square(traits).mean((1, 2)))[:, None] + 1e-6)

    def columns(period: int) -> np.ndarray:
        rows = traits[:, : traits.shape[1] // period * period].reshape(2, -1, period)
        return np.ones(rows.shape[1], np.float32) @ rows / rows.shape[1]

    def evidence(period: int) -> float:
        """The variance between the columns, less several times what chance gives."""
        return float(np.square(columns(period)).sum() / period - (16 + 4 * period) / finite.size)

    best = max(_PERIODS, key=evidence)
    if evidence(best) <= 0:
        return None
    means, alike = columns(best), 0.25 + 4 * np.sqrt(best / finite.size)
    for period in (period for period in _PERIODS if best % period == 0):
        x_and_y = means.reshape(2, -1, period)[..., :2]
        if np.ptp(x_and_y, axis=1).max() < alike:
            return period
    return best
