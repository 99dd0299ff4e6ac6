"""The image, ground truth, calibration and poses that go with a user's depth file by name."""

import functools
import posixpath
from collections.abc import Sequence
from contextlib import suppress

from dcae_storage import codec, names
from dcae_storage.bucket import BucketPath, Location, children
from dcae_storage.formats import clouds, entries
from dcae_storage.formats.calibration import is_calibration
from dcae_storage.names import Role

PICTURES = (".png", ".jpg", ".jpeg")
_CAMERA_FOLDERS = ("intrinsics", "calib", "calibration")
_POSE_FOLDERS = ("poses", "pose", "absolute_pose")
# Files that serve many frames. A scan's whole calibration is preferred to a bare camera.
_CAMERAS = ("intrinsics", "camera_info", "camera", "k")
_WHOLE = ("calib", "calibration", "calib_cam_to_cam")
_SCANNERS = ("extrinsics", "lidar_to_camera", "lidar2cam")


class _Listing:
    """A folder's entries, by their names in lower case."""

    def __init__(self, folder: Location) -> None:
        self.files: dict[str, Location] = {}
        if isinstance(folder, BucketPath) and not folder.name:  # There is nothing above a bucket.
            return
        with suppress(OSError):  # Such as a folder above the data that is not ours to read
            self.files = {child.name.lower(): child for child in children(folder) if child.name[0] != "."}

    @functools.cached_property
    def by_frame(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.files:
            found.setdefault(names.frame_key(_stem(name)), []).append(name)
        return found

    @functools.cached_property
    def has_one_scan(self) -> bool:
        return sum(name.endswith(clouds.SUFFIXES) for name in self.files) == 1

    def named(self, stems: Sequence[str], suffixes: Sequence[str]) -> list[Location]:
        return [file for stem in stems for end in suffixes if (file := self.files.get(stem.lower() + end))]

    def of_frame(self, stem: str, suffixes: Sequence[str], roles: Sequence[Role | None]) -> list[Location]:
        """The file of that name, or else those whose name differs only in words such as rgb or gt."""
        return (self.named([stem], suffixes) if None in roles else []) or self.alike(stem, suffixes, roles)

    def alike(self, stem: str, suffixes: Sequence[str], roles: Sequence[Role | None]) -> list[Location]:
        return [
            self.files[name]
            for name in self.by_frame.get(names.frame_key(stem), [])
            if name.endswith(tuple(suffixes)) and names.file_role(_stem(name)) in roles
        ]


class Companions:
    """Looks beside a depth file, and in the folders beside its own. Or in the folder that is `given`."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._listing = functools.cache(_Listing)
        self._beside = functools.cache(self._find_beside)
        self._shared = functools.cache(self._find_shared)
        self._is_calibration = functools.cache(is_calibration)

    def image(self, sparse: Location, given: Location | None = None) -> Location | None:
        stem, own = _stem(sparse.name), self._listing(folder := sparse.parent)
        near = [] if given else [*own.named([stem], PICTURES), *own.alike(stem, PICTURES, (None, "image"))]
        if not given and own.has_one_scan and sparse.suffix.lower() in clouds.SUFFIXES:
            near = near or _only([file for file in own.files.values() if _is_picture(file)])
        if found := next((file for file in near if file != sparse and _is_picture(file)), None):
            return found
        folders = [self._listing(given)] if given else self._beside(folder, names.IMAGE_FOLDERS)
        files = (file for each in folders for file in each.of_frame(stem, PICTURES, (None, "image")))
        return next((file for file in files if file != sparse), None)

    def truth(self, sparse: Location) -> Location | None:
        stem, suffixes, folder = _stem(sparse.name), (".png", ".npy"), sparse.parent
        beside = self._beside(folder, names.TRUTH_FOLDERS)
        files = [file for each in beside for file in each.of_frame(stem, suffixes, (None, "truth"))]
        files = files or self._listing(folder).alike(stem, suffixes, ("truth",))
        return next((file for file in files if file != sparse), None)

    def calibration(
        self, sparse: Location, image: Location | None, *, scan: bool, given: Location | None = None
    ) -> tuple[Location, ...]:
        """The camera's file, and for a scan any other that holds the LiDAR's pose."""
        stem, own = _stem(sparse.name), self._listing(folder := sparse.parent)
        folders = [self._listing(given)] if given else self._beside(folder, _CAMERA_FOLDERS)
        found = [file for each in folders for file in each.of_frame(stem, entries.SUFFIXES, (None, "image"))]
        if scan:
            found.sort(key=lambda file: "intrinsics" in file.as_posix().lower().split("/")[-2:])
        stems = [stem, _stem(stem), *([_stem(image.name)] if image else [])]
        near = [] if given or found else own.named(stems, entries.SUFFIXES)
        found += [
            file for file in near if file.name.lower() == f"{stem.lower()}.txt" or self._names_one(file)
        ]
        camera, scanner = self._shared(given or folder, scan)
        if not (found := found[:1] or camera) and scan and own.has_one_scan:
            found = _only([file for file in own.files.values() if self._names_one(file)])
        return (*found, *scanner) if found else ()

    def own_pose(self, sparse: Location) -> Location | None:
        beside = self._beside(sparse.parent, _POSE_FOLDERS)
        return next((file for each in beside for file in each.named([_stem(sparse.name)], [".txt"])), None)

    def trajectory(self, folder: Location) -> Location | None:
        """The file with the poses of all the frames in a folder."""
        holder, inner = self._holder(folder)
        top = self._listing(holder.parent)
        files = self._listing(folder).named(["poses"], [".txt"])
        if not names.names_a_sequence(inner):
            files += top.named(["poses"], [".txt"])
        lists = [self._listing(top.files[name]) for name in _POSE_FOLDERS if name in top.files]
        return next(iter([file for each in lists for file in each.named([inner], [".txt"])] + files), None)

    def _names_one(self, file: Location) -> bool:
        return file.suffix.lower() in entries.SUFFIXES and self._is_calibration(file)

    def _find_shared(self, folder: Location, scan: bool) -> tuple[list[Location], list[Location]]:
        """Of a camera or sequence, such as calib/left.txt; or else of all, in the nearest folder above."""
        holder, inner = self._holder(folder)
        top = self._listing(holder.parent)
        lists = [self._listing(top.files[name]) for name in _CAMERA_FOLDERS if name in top.files]
        above = [folder, holder.parent]
        while str(above[-1]).startswith(f"{self._root}/"):
            above.append(above[-1].parent)
        near = [self._listing(each) for each in above]
        stems = (*_WHOLE, *_CAMERAS) if scan else (_CAMERAS[0], *_WHOLE, *_CAMERAS[1:])
        cameras = [file for each in lists for file in each.named(inner.split("/"), entries.SUFFIXES)]
        cameras += [file for each in near + lists for file in each.named(stems, entries.SUFFIXES)]
        cameras += self._listing(holder.parent.parent).named(_WHOLE[-1:], [".txt"])  # KITTI raw's
        # These have been calibrations all along. Under other names, a file may be something else.
        sure = {f"{stem}.txt" for stem in (_CAMERAS[0], _WHOLE[0], _WHOLE[-1])}
        cameras = [file for file in cameras if file.name.lower() in sure or self._names_one(file)] or [
            file for file in cameras if scan
        ]
        scanners = [file for each in near + lists for file in each.named(_SCANNERS, entries.SUFFIXES)]
        return cameras[:1], scanners[:1] if scan else []

    def _holder(self, folder: Location) -> tuple[Location, str]:
        """The folder such as `sparse` that this one is in, or else itself; and the way down from there."""
        above, inner = folder, list[str]()
        while names.folder_role(above.name) != "sparse":
            if not f"{above}/".startswith(f"{self._root}/") or above.parent == above:
                return folder, ""
            above, inner = above.parent, [above.name, *inner]
        return above, "/".join(inner)

    def _find_beside(self, folder: Location, wanted: Sequence[str]) -> list[_Listing]:
        holder, inner = self._holder(folder)
        top = self._listing(holder.parent).files
        return [self._listing(top[name] / (inner or ".")) for name in wanted if name in top]


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _is_picture(file: Location) -> bool:
    return codec.is_picture(file) if file.suffix.lower() == ".png" else file.suffix.lower() in PICTURES


def _only(files: list[Location]) -> list[Location]:
    """A scan that is alone in its folder goes with the one image or calibration there, whatever its name."""
    return files if len(files) == 1 else []
