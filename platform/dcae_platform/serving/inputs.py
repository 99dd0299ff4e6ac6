"""What `dcae predict` reads: a file, a folder or a manifest."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from dcae_core.errors import UsageError
from dcae_storage import codec, depths, planes, samples
from dcae_storage.bucket import Location, location
from dcae_storage.calibration import Intrinsics
from dcae_storage.errors import DataError
from dcae_storage.layouts import kitti
from dcae_storage.manifest import INTRINSICS, Manifest, view_of

# A tenth of a frame's points beyond this are more likely millimetres than far away.
_FAR_M = 90


@dataclass(frozen=True)
class Frame:
    sparse_m: np.ndarray
    image: np.ndarray | None  # uint8 (H, W, 3)
    intrinsics: Intrinsics | None
    scale: float  # Of its prediction's PNG


@dataclass(frozen=True)
class Input:
    name: str  # Of its outputs: a relative path without a suffix
    sparse: Location
    read: Callable[[], Frame]


@dataclass(frozen=True)
class Needs:
    image: bool
    cloud: bool = False  # Which needs intrinsics, and takes its colours from the image if there is one


def from_files(
    path: Location, companions: samples.Companions, scale: float | None, needs: Needs, out: Location
) -> list[Input]:
    known: dict[Location, tuple[Location | None, Intrinsics | None]] = {}
    if path.is_dir():
        found = samples.find(path, skipped=out if str(out).startswith(f"{location(path)}/") else None)
        if needs.image or needs.cloud:  # KITTI's archives keep these far from the depth.
            for each in kitti.find_frames(path)[0]:
                known[path / each.sparse] = (path / each.image if each.image else None, each.intrinsics)
    else:
        found = [samples.Sample(PurePosixPath(path.name).stem, path)]
    if not found or found[0].sparse.suffix.lower() not in depths.SUFFIXES:
        raise UsageError(
            f"No depth files in {path}. Give 16-bit PNGs, .npy arrays, .bin scans or a manifest."
        )

    def read(sample: samples.Sample) -> Frame:
        image, intrinsics = known.get(sample.sparse, (None, None))
        if needs.image or needs.cloud or sample.is_scan:
            image = companions.image(sample) or image
        sparse_m = depths.read_m(sample.sparse, scale or codec.KITTI_SCALE, companions.view(sample, image))
        if (
            not scale
            and not sample.is_scan
            and sparse_m.any()
            and np.quantile(sparse_m[sparse_m > 0], 0.9) > _FAR_M
        ):
            raise DataError(
                f"A tenth of the points in {sample.sparse} lie beyond {_FAR_M} m. For a PNG in millimetres, "
                "give --depth-scale 1000; floats must be metres. If it is that far, give --depth-scale 256."
            )
        pixels = codec.read_image(image, "RGB") if image and (needs.image or needs.cloud) else None
        intrinsics = (companions.intrinsics(sample) or intrinsics) if needs.cloud else None
        return _checked(sample.sparse, Frame(sparse_m, pixels, intrinsics, scale or codec.KITTI_SCALE), needs)

    return [Input(sample.name, sample.sparse, functools.partial(read, sample)) for sample in found]


def from_manifest(manifest: Manifest, split: str | None, needs: Needs) -> list[Input]:
    def read(at: int) -> Frame:
        [row], root = rows.slice(at, 1).to_pylist(), manifest.root
        decode = functools.partial(planes.decode, manifest.layout, manifest.depth_scale)
        codes = decode("sparse", root / row["sparse"], view=view_of(row))
        image = decode("rgb", root / row["image"]) if row["image"] and (needs.image or needs.cloud) else None
        intrinsics = Intrinsics(*map(row.get, INTRINSICS)) if row["fx"] else None
        frame = Frame(codec.to_metres(codes, manifest.depth_scale), image, intrinsics, manifest.depth_scale)
        return _checked(root / row["sparse"], frame, needs)

    rows = manifest.rows(split) if split else manifest.table
    paths = rows["sparse"].to_pylist()
    if outside := [path for path in paths if ".." in path.split("/") or path.startswith("/")]:
        raise DataError(f"The manifest names {outside[0]}, which is outside its data. Index the data again.")
    return [
        Input(str(PurePosixPath(path).with_suffix("")), manifest.root / path, functools.partial(read, at))
        for at, path in enumerate(paths)
    ]


def _checked(path: Location, frame: Frame, needs: Needs) -> Frame:
    if not frame.sparse_m.any():
        cause = " in the camera's view. Check its calibration" if path.suffix.lower() == ".bin" else ""
        raise DataError(f"{path} has no points{cause}.")
    if needs.image and frame.image is None:
        raise DataError(
            f"This model needs a camera image, and {path} has none. Put it under the same name in a folder "
            "named image beside the depth's, or give --image."
        )
    if frame.image is not None and frame.image.shape[:2] != frame.sparse_m.shape:
        sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (frame.sparse_m, frame.image)]
        raise DataError(f"{path} is {sizes[0]}, but its image is {sizes[1]}. They must have one size.")
    if needs.cloud and not frame.intrinsics:
        raise DataError(f"A point cloud needs the camera's intrinsics, and {path} has none. Give --calib.")
    return frame
