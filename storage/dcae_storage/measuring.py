"""Filling in a manifest's row from a frame's files: sizes, hashes, camera and pose."""

import functools
import os
from collections.abc import Callable, Iterable

import numpy as np

from dcae_storage import predictions
from dcae_storage.bucket import BucketPath, Location
from dcae_storage.calibration import Calibration, view_of_scan
from dcae_storage.cameras import Size
from dcae_storage.errors import DataError
from dcae_storage.formats.depth_maps import read_content
from dcae_storage.formats.trajectories import is_rigid
from dcae_storage.frame import Frame
from dcae_storage.hashes import content_hash
from dcae_storage.layouts.base import Layout, Role
from dcae_storage.manifest import ROLES, Manifest, Row

_Facts = tuple[str, Size | None]  # A file's hash, and its size unless it is a scan


class Measurer:
    """Reads only the files whose size or times differ from those in the earlier manifests."""

    def __init__(self, root: Location, layout: type[Layout], earlier: Iterable[Manifest]) -> None:
        self._root, self._layout = root, layout
        self._known: dict[tuple[str, str], _Facts] = {}
        for table in (manifest.table for manifest in earlier):
            sizes: list[Size | None] = list(
                zip(*table.select(["height", "width"]).to_pydict().values(), strict=True)
            )
            scans = table["projection"].is_valid().to_pylist()
            for role in ROLES:
                columns = table.select([role, f"{role}_stamp", f"{role}_hash"]).to_pydict().values()
                for path, stamp, digest, size, scan in zip(*columns, sizes, scans, strict=True):
                    self._known[path, stamp] = digest, None if scan and role == "sparse" else size
        self._camera = functools.lru_cache(1024)(_camera_columns)

    def new_row(self, layout: Layout, frame: Frame) -> Row:
        row: Row = {"split": frame.split, "drive": frame.block or frame.drive}
        row |= {"camera": frame.camera, "frame": frame.number}
        # A manifest could not move with a file outside its folder.
        row |= {
            role: path if (path := getattr(frame, role)) and path[:3] != "../" else None for role in ROLES
        }

        def place_camera(size: Size | None, image_size: Size | None) -> Size:
            calibration = layout.calibration_of(frame, scan=size is None)
            calibration = calibration and layout.calibration_as_prepared(calibration)
            if size is None:
                if frame.image and not image_size:
                    image_size = self._facts("image", frame.image, None)[1][1]
                view = view_of_scan(layout.file(frame.sparse), calibration, image_size)
                row["projection"], size = view.projection, view.size
            if calibration:
                row.update(self._camera(calibration, size))
            return size

        self._measure(row, place_camera)
        if (pose := layout.pose_of(frame)) is not None:
            if np.shape(pose) not in ((3, 4), (4, 4)) or not is_rigid(np.asarray(pose)):
                raise DataError(
                    f"The pose of {layout.file(frame.sparse)} is no rotation and shift. Check it."
                )
            row["pose"], row["world"] = np.ravel(pose)[:12].tolist(), frame.drive
        return row

    def checked_row(self, row: Row) -> Row:
        """A stored row, with its files as they are now."""
        self._measure(row, lambda size, _: size or (row["height"], row["width"]))
        return row

    def _measure(self, row: Row, size_of_frame: Callable[[Size | None, Size | None], Size]) -> None:
        sizes: dict[Role, Size | None] = {}
        measured: dict[str, tuple[str, _Facts]] = {}  # One file can have several roles.
        for role in (role for role in ROLES if row[role]):
            if row[role] not in measured:
                measured[row[role]] = self._facts(role, row[role], sizes.get("sparse"))
            row[f"{role}_stamp"], (row[f"{role}_hash"], sizes[role]) = measured[row[role]]
        row["height"], row["width"] = size = size_of_frame(sizes.pop("sparse"), sizes.get("image"))
        for role, own in sizes.items():
            if not own:
                raise DataError(
                    f"{self._root / row[role]} is a point cloud. Give a depth map as ground truth."
                )
            if own != size:
                raise DataError(
                    f"{self._root / row[role]} is {own[1]}x{own[0]}, but its LiDAR map is "
                    f"{size[1]}x{size[0]}. {self._layout.explain_sizes(row['drive'], own)}"
                )

    def _facts(self, role: Role, name: str, like: Size | None) -> tuple[str, _Facts]:
        try:
            stamp = self._stamp(name)
            if known := self._known.get((name, stamp)):
                return stamp, known
            content = read_content(path := self._root / name)
        except OSError as error:
            raise DataError(
                f"Cannot read {self._root / name} ({error.strerror}). If the data has moved, give its folder "
                "as the data."
            ) from error
        if role == "sparse" and predictions.is_marked_png(content):
            raise DataError(f"{path} is a prediction, not a measurement. Move it out of the data's folder.")
        return stamp, (content_hash(content), self._layout.read_size(role, path, content, like))

    def _stamp(self, name: str) -> str:
        """Changes whenever the file does."""
        if isinstance(self._root, BucketPath):  # Reading a missing one tells what is wrong.
            return ":".join(map(str, self._root.listing.get(name, ())))
        status = os.stat(f"{self._root}/{name}")  # noqa: PTH116 (a Path takes longer to make than this)
        # The change time catches edits by tools that restore the modification time.
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _camera_columns(calibration: Calibration, size: Size) -> Row:
    fitted = calibration.resized(size)
    lens = {"distortion": fitted.lens.coefficients, "fisheye": fitted.lens.fisheye} if fitted.lens else {}
    return fitted.intrinsics._asdict() | lens | {"misfit": fitted.misfit(size)}
