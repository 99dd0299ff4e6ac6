"""A user's depth files, and the image, camera and ground truth that go with each by name."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from dcae_storage import calibration, codec, depths
from dcae_storage.bucket import Location, children, location
from dcae_storage.calibration import Intrinsics
from dcae_storage.errors import DataError
from dcae_storage.layouts import walk
from dcae_storage.scans import View

_SPARSE = ("sparse", "velodyne_raw", "velodyne", "velodyne_points", "lidar")
_IMAGE = ("image", "images", "rgb", "image_2", "image_02")
_OTHER_CAMERAS = ("image_00", "image_01", "image_03", "image_0", "image_1", "image_3")
_TRUTH = ("truth", "groundtruth", "groundtruth_depth")
_CAMERA = ("intrinsics", "calib")
_PICTURES = (".png", ".jpg", ".jpeg")
_SHARED_CAMERAS = ("intrinsics", "calib", "calib_cam_to_cam")


@dataclass(frozen=True)
class Sample:
    name: str  # A relative path without a suffix
    sparse: Location

    @property
    def is_scan(self) -> bool:
        return self.sparse.suffix.lower() == ".bin"


def find(root: Location, skipped: Location | None = None) -> list[Sample]:
    """The depth files at any depth in a folder, in natural order. If some are in `sparse`, only those."""
    paths = [PurePosixPath(path) for path in walk(root) if path.lower().endswith(depths.SUFFIXES)]
    real = location(root)
    paths = [path for path in paths if not f"{real}/{path}".startswith(f"{skipped}/")]
    chosen = [path for path in paths if _within(path, _SPARSE)]
    chosen = chosen or [path for path in paths if not _within(path, _IMAGE + _TRUTH + _OTHER_CAMERAS)]
    named: dict[str, list[Location]] = defaultdict(list)
    for path in chosen:
        parts = path.with_suffix("").parts
        named["/".join(parts[1:] if parts[1:] and parts[0].lower() in _SPARSE else parts)].append(
            root / str(path)
        )
    samples = []
    for name in sorted(named, key=_natural):
        files = (
            named[name] if len(named[name]) == 1 else [file for file in named[name] if not _is_image(file)]
        )
        if len(files) > 1:
            raise DataError(f"{files[0]} and {files[1]} are the same frame. Keep one of them.")
        samples += [Sample(name, file) for file in files]
    return samples


class Companions:
    """Looks beside a depth file, and in the folders beside its own. Each argument overrides that."""

    def __init__(
        self,
        images: Location | None = None,
        cameras: Location | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        self._images, self._cameras, self._size = images, cameras, size
        self._listings: dict[Location, dict[str, Location]] = {}
        # One calibration often serves every frame.
        self._read_intrinsics = functools.cache(calibration.read_intrinsics)
        self._read_projection = functools.cache(calibration.read_projection)

    def image(self, sample: Sample) -> Location | None:
        if self._images and not self._images.is_dir():
            return self._images
        folders = self._given(self._images, sample) or [sample.sparse.parent, *self._beside(sample, _IMAGE)]
        return self._first(folders, sample, _PICTURES, "image")

    def truth(self, sample: Sample) -> Location | None:
        return self._first(list(self._beside(sample, _TRUTH)), sample, (".png", ".npy"), "groundtruth_depth")

    def intrinsics(self, sample: Sample) -> Intrinsics | None:
        return self._read_intrinsics(file) if (file := self._camera(sample)) else None

    def view(self, sample: Sample, image: Location | None) -> View | None:
        """None unless it is a scan."""
        if not sample.is_scan:
            return None
        if not (file := self._camera(sample)):
            raise DataError(
                f"{sample.sparse} is a scan, and has no calibration. Put KITTI's beside it as "
                f"{PurePosixPath(sample.name).name}.txt or calib.txt, or give it with --calib."
            )
        projection, stated = self._read_projection(file)
        if not (size := self._size or (codec.read_size(image, depth=False) if image else stated)):
            raise DataError(
                f"{sample.sparse} has no image, so the size of its depth map is unknown. Put the image "
                "beside it under the same name, or give --size WIDTHxHEIGHT."
            )
        if size[0] * size[1] > codec.MAX_PIXELS:
            raise DataError(
                f"{size[1]}x{size[0]} is over the limit of {codec.MAX_PIXELS:,} pixels. Check {file}."
            )
        return View(projection, *size)

    def _camera(self, sample: Sample) -> Location | None:
        if self._cameras and not self._cameras.is_dir():
            return self._cameras
        folders = self._given(self._cameras, sample) or [*self._beside(sample, _CAMERA), sample.sparse.parent]
        if own := self._first(folders, sample, (".txt",), "image"):
            return own
        # One for all frames lies with them or beside their folder. KITTI raw's is one further up.
        top = self._holder(sample)[0].parent
        near = [self._cameras] if self._cameras else [sample.sparse.parent, top]
        shared = [(folder, name) for folder in near for name in _SHARED_CAMERAS[sample.is_scan :]]
        shared += [] if self._cameras else [(top.parent, _SHARED_CAMERAS[-1])]
        return next(filter(None, (self._listing(folder).get(f"{name}.txt") for folder, name in shared)), None)

    def _given(self, folder: Location | None, sample: Sample) -> list[Location]:
        return [(folder / sample.name).parent] if folder else []

    def _holder(self, sample: Sample) -> tuple[Location, str]:
        """The folder such as `sparse` that the file is in, or else its own; and the way down from there."""
        folder, below = sample.sparse.parent, "."
        for _ in range(sample.name.count("/") + 2):
            if folder.name.lower() in _SPARSE:
                return folder, below
            folder, below = folder.parent, f"{folder.name}/{below}"
        return sample.sparse.parent, "."

    def _beside(self, sample: Sample, names: Sequence[str]) -> Iterator[Location]:
        folder, below = self._holder(sample)
        listing = self._listing(folder.parent)
        return (listing[name] / below for name in names if name in listing)

    def _first(
        self, folders: list[Location], sample: Sample, suffixes: Sequence[str], role: str
    ) -> Location | None:
        stem = PurePosixPath(sample.name).name.lower()
        stems = dict.fromkeys([stem, stem.replace("_sync_velodyne_raw_", f"_sync_{role}_")])
        found = (
            self._listing(folder).get(stem + end) for folder in folders for stem in stems for end in suffixes
        )
        return next((file for file in found if file and file != sample.sparse), None)

    def _listing(self, folder: Location) -> dict[str, Location]:
        if folder not in self._listings:
            try:
                self._listings[folder] = {child.name.lower(): child for child in children(folder)}
            except OSError:  # Such as a folder above the data that is not ours to read
                self._listings[folder] = {}
        return self._listings[folder]


def _within(path: PurePosixPath, names: Sequence[str]) -> bool:
    return any(part.lower() in names for part in path.parts[:-1])


def _is_image(file: Location) -> bool:
    return file.suffix.lower() == ".png" and not codec.is_depth(file)


def _natural(name: str) -> list[str]:
    return [part.rjust(24, "0") if part.isdigit() else part for part in re.split(r"(\d+)", name)]
