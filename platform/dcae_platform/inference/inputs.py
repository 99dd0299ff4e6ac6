"""What `dcae predict` reads: a file, a folder or a manifest."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from dcae_core.errors import UsageError
from dcae_platform.console import PROGRESS
from dcae_storage import layouts, plausibility
from dcae_storage.bucket import Location, location
from dcae_storage.calibration import Calibration, view_of_scan
from dcae_storage.cameras import Intrinsics, Lens, Size
from dcae_storage.errors import DataError
from dcae_storage.formats.clouds import Cloud
from dcae_storage.formats.depth_maps import read_content
from dcae_storage.manifest import Manifest, intrinsics_of, lens_of, view_of
from dcae_storage.planes import decode
from dcae_storage.plausibility import Depths
from dcae_storage.reader import Reader, Stated
from dcae_storage.recognition import open_files
from dcae_storage.tree import relative

if TYPE_CHECKING:
    from dcae_core.methods.base import MethodConfig


@dataclass(frozen=True)
class Frame:
    sparse_m: np.ndarray  # float32 (H, W)
    image: np.ndarray | None  # uint8 (H, W, 3)
    intrinsics: Intrinsics | None
    lens: Lens | None
    scale: float  # Of its prediction's PNG
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Input:
    name: str  # Of its outputs: a relative path without a suffix
    sparse: Location
    read: Callable[[], Frame]


@dataclass(frozen=True)
class Needs:
    image: bool
    cloud: bool = False  # Which needs intrinsics, and takes its colours from the image if there is one
    all_there_is: bool = False
    intrinsics: bool = False  # For the model

    @classmethod
    def of(cls, method: MethodConfig, *, cloud: bool = False) -> Needs:
        return cls(bool(method.inference_image), cloud, intrinsics=method.needs_intrinsics)

    @property
    def camera_for(self) -> str:
        """What needs the intrinsics; empty if nothing does."""
        return "This model" if self.intrinsics else "A point cloud" if self.cloud else ""

    @property
    def takes_image(self) -> bool:
        return self.image or self.cloud or self.all_there_is


@dataclass(frozen=True)
class Named:
    """What the user has named, in place of what lies beside the input."""

    images: Location | None = None
    calibrations: tuple[Location, ...] = ()
    size: Size | None = None
    stated: Stated = field(default_factory=Stated)

    @classmethod
    def checked(
        cls, path: Location, image: str | None, calib: Sequence[str], size: Size | None, stated: Stated
    ) -> Named:
        images, calibrations = (
            location(image, keep_links=True) if image else None,
            tuple(map(location, calib)),
        )
        for each in filter(None, (path, images, *calibrations)):
            if not each.exists():
                raise UsageError(f"{each} does not exist. Check the path.")
        return cls(images, calibrations, size, stated)


def read_frame(
    path: str | os.PathLike[str],
    image: str | os.PathLike[str] | None = None,
    calib: str | os.PathLike[str] | None = None,
    depth_scale: float | None = None,
) -> Frame:
    """A depth file or a point cloud, as `dcae predict` reads it, with its image and its camera."""
    file, calibrations = location(path, keep_links=True), [os.fspath(calib)] if calib else []
    named = Named.checked(
        file, os.fspath(image) if image else None, calibrations, None, Stated(depth_scale=depth_scale)
    )
    if file.is_dir():
        raise UsageError(f"{file} is a folder. Give one of its depth files.")
    frame = from_files(file, named, Needs(image=False, all_there_is=True))[0].read()
    for remark in frame.remarks:
        PROGRESS.note(f"{file}: {remark}")
    return frame


def from_files(path: Location, named: Named, needs: Needs, out: Location | None = None) -> list[Input]:
    skipped = out if str(out).startswith(f"{location(path)}/") else None
    reader, found = open_files(path, named.stated, skipped and path / relative(location(path), skipped))
    for remark in found.layout.remarks:
        PROGRESS.note(remark)
    if not found.frames:
        raise UsageError(
            f"No depth files in {path}. Give 16-bit PNGs, .npy arrays, point clouds (.bin, .pcd or .ply) "
            "or a manifest."
        )
    if named.images and not named.images.is_dir() and len(found.frames) > 1:
        raise UsageError("--input is a folder, so --image must be the folder of its images.")
    files, top = _Files(reader, found.layout, named, needs), path if path.is_dir() else path.parent
    inputs = []
    for frame in found.frames:
        sparse = found.layout.file(frame.sparse)
        name = layouts.Frame(relative(top if found.layout.root == top else location(top), sparse)).name
        inputs.append(Input(name, sparse, functools.partial(files.read, frame, name)))
    return inputs


class _Files:
    """Frames as they are stored. What their layout does not find may lie beside the folder that was given."""

    def __init__(self, reader: Reader, layout: layouts.Layout, named: Named, needs: Needs) -> None:
        self._reader, self._layout, self._named, self._needs = reader, layout, named, needs
        self._plain = layouts.Folder(layout.root, [])

    def read(self, frame: layouts.Frame, name: str) -> Frame:
        path, needs, reader = self._layout.file(frame.sparse), self._needs, self._reader
        values = reader.values(path)
        scan = isinstance(values, Cloud)
        image = self._image(frame, name) if scan or needs.takes_image else None
        wants_camera = scan or needs.camera_for or needs.all_there_is
        calibration = self._calibration(frame, name, image, scan) if wants_camera else None
        like, pixels, view = self._named.size if isinstance(values, Cloud) else values.shape, None, None
        if image and needs.takes_image:
            pixels = reader.layout.read_image(image, read_content(image), "RGB", like)
        if scan:
            size = like or (
                reader.layout.read_size("image", image, read_content(image), None) if image else None
            )
            view = view_of_scan(path, calibration, size)
        sparse_m = reader.metres("sparse", path, values, view)
        calibration = calibration and calibration.resized(sparse_m.shape)
        if calibration and needs.camera_for and (misfit := calibration.misfit(sparse_m.shape)):
            raise DataError(f"{needs.camera_for} needs the intrinsics of {path}. {misfit}")
        intrinsics, lens = (calibration.intrinsics, calibration.lens) if calibration else (None, None)
        return _checked(
            path, Frame(sparse_m, pixels, intrinsics, lens, reader.scale()), needs, reader, values
        )

    def _image(self, frame: layouts.Frame, name: str) -> Location | None:
        sparse, given = self._layout.file(frame.sparse), self._named.images
        if given:
            return self._plain.companions.image(sparse, (given / name).parent) if given.is_dir() else given
        return self._layout.file(frame.image) if frame.image else self._plain.companions.image(sparse)

    def _calibration(
        self, frame: layouts.Frame, name: str, image: Location | None, scan: bool
    ) -> Calibration | None:
        sparse, files = self._layout.file(frame.sparse), self._named.calibrations
        if not files:
            frame = replace(frame, image=relative(self._layout.root, image) if image else None)
            return self._layout.calibration_of(frame, scan=scan) or self._plain.calibration_of(
                frame, scan=scan
            )
        if files[0].is_dir():
            folder = (files[0] / name).parent
            files = self._plain.companions.calibration(sparse, image, scan=scan, given=folder) + files[1:]
        return self._plain.read_calibration(files, image or sparse)


def from_manifest(manifest: Manifest, split: str | None, needs: Needs) -> list[Input]:
    """Its frames as a run reads them, which is by their layout's protocol."""

    def read(at: int) -> Frame:
        [row], reader, pixels = rows.slice(at, 1).to_pylist(), manifest.reader, None
        values = reader.values(path := manifest.root / row["sparse"])
        sparse_m = reader.prepared("sparse", reader.metres("sparse", path, values, view_of(row)))
        if row["image"] and needs.takes_image:
            pixels = decode(reader, "rgb", image := manifest.root / row["image"], read_content(image), row)
        if needs.camera_for and row["misfit"]:
            raise DataError(f"{needs.camera_for} needs the intrinsics of {path}. {row['misfit']}")
        frame = Frame(sparse_m, pixels, intrinsics_of(row), lens_of(row), reader.scale())
        return _checked(path, frame, needs, reader, values, indexed=True)

    rows = manifest.rows(split) if split else manifest.table
    paths = rows["sparse"].to_pylist()
    if outside := [path for path in paths if ".." in path.split("/") or path.startswith("/")]:
        raise DataError(f"The manifest names {outside[0]}, which is outside its data. Index the data again.")
    return [
        Input(str(PurePosixPath(path).with_suffix("")), manifest.root / path, functools.partial(read, at))
        for at, path in enumerate(paths)
    ]


def _checked(
    path: Location,
    frame: Frame,
    needs: Needs,
    reader: Reader,
    values: np.ndarray | Cloud,
    indexed: bool = False,
) -> Frame:
    """The range of `indexed` data has been judged already, on many frames."""
    depths = Depths.of(reader, "sparse", values, frame.sparse_m)
    if not depths.count:
        cause = " in the camera's view. Check its calibration" if isinstance(values, Cloud) else ""
        raise DataError(f"{path} has no points{cause}.")
    if fault := plausibility.pile_fault(reader, depths) or (
        not indexed and plausibility.range_fault(reader, depths)
    ):
        raise DataError(f"{path}: {fault}")
    if needs.image and frame.image is None:
        raise DataError(
            f"This model needs a camera image, and {path} has none. Put it under the same name in a folder "
            "named image beside the depth's, or give --image."
        )
    if frame.image is not None and frame.image.shape[:2] != frame.sparse_m.shape:
        sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (frame.sparse_m, frame.image)]
        raise DataError(f"{path} is {sizes[0]}, but its image is {sizes[1]}. They must have one size.")
    if needs.camera_for and not frame.intrinsics:
        raise DataError(
            f"{needs.camera_for} needs the camera's intrinsics, and {path} has none. Give --calib."
        )
    remarks = (plausibility.range_remark(reader, depths), plausibility.dropped_remark(depths))
    return replace(frame, remarks=tuple(filter(None, remarks)))
