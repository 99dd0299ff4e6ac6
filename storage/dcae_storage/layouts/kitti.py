"""KITTI depth completion, however its archives were unpacked.

Each file is recognised by the end of its path, which the archives fix, and never by the folders above
that, which users choose. Files are then joined on drive, camera and frame number.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, ClassVar

from dcae_storage.bucket import Location
from dcae_storage.calibration import Calibration
from dcae_storage.cameras import Size
from dcae_storage.errors import DataError, first_few
from dcae_storage.formats.calibration import read_calibration
from dcae_storage.frame import Frame
from dcae_storage.layouts.base import Cures, Layout
from dcae_storage.layouts.registry import register

_DRIVE = r"(?P<drive>\d{4}_\d\d_\d\d_drive_\d{4})_(?P<kind>sync|extract)"
_FRAME = r"(?P<frame>\d{10})"
_CAMERA = r"image_0(?P<camera>[23])"
_END = r"\.(?P<suffix>(?i:png|jpe?g|txt))$"
_ROLE = r"(?P<role>velodyne_raw|groundtruth_depth|groundtruth|image|intrinsics)"

# Each pattern, and the split that it implies.
_PATTERNS = [
    (re.compile(rf"/(?:(?P<split>train|val)/)?{_DRIVE}/proj_depth/{_ROLE}/{_CAMERA}/{_FRAME}{_END}"), ""),
    (re.compile(rf"/{_DRIVE}/{_CAMERA}/(?:data/)?{_FRAME}{_END}"), "raw"),
    (re.compile(rf"/{_ROLE}/{_DRIVE}_[a-z_]+_{_FRAME}_{_CAMERA}{_END}"), "val_selection"),
    (re.compile(rf"/test_depth_completion_anonymous/{_ROLE}/{_FRAME}{_END}"), "test"),
]
_ROLES = {"velodyne_raw": "sparse", "groundtruth": "truth", "groundtruth_depth": "truth"}
_CURE = (
    "Unpack data_depth_velodyne.zip or data_depth_selection.zip anywhere in that folder, "
    "keeping their file names."
)
_OF_RAW = ("train", "val", "")  # The splits whose images and cameras are in KITTI raw
_CALIBRATION = "calib_cam_to_cam.txt"
_UNRECTIFIED = (512, 1392)
_OF_KITTI = re.compile(r"_drive_\d{4}_|(?:^|/)(?:velodyne|devkit)/")
_DATE = re.compile(r"\d{4}_\d\d_\d\d")

# Split, drive, camera and frame. KITTI raw has no splits, so its images are filed under "raw".
_Key = tuple[str, str, int, int]


@register
class Kitti(Layout):
    name, title = "kitti", "KITTI"
    usual_far_m, farthest_m = (4.0, 90.0), 120.0
    scored_splits = ("val_selection", "val")
    official_frames: ClassVar[Mapping[str, int]] = {"train": 85_898, "val": 6_852, "val_selection": 1_000}
    stand_in = "streets"
    cures = Cures(
        train="Unpack data_depth_velodyne.zip there.",
        truth="Unpack data_depth_annotated.zip there, or set data.target=points.",
        scored="Unpack data_depth_selection.zip there, and score val_selection.",
        intrinsics="Unpack KITTI raw's calibration there.",
        image="Download those drives from KITTI raw ('synced+rectified data') and unpack them there.",
    )

    def __init__(self, root: Location, paths: list[str]) -> None:
        super().__init__(root, paths)
        self._files: dict[str, dict[_Key, str]] = defaultdict(dict)  # By role
        self._days: dict[str, str] = {}  # Each day's calibration
        self._unrectified: dict[str, str] = {}  # A file of each such drive

    @functools.cached_property
    def _read_calibration(self) -> Callable[..., Calibration]:
        return functools.cache(lambda path, camera: read_calibration(self.file(path), camera=camera))

    def find_frames(self) -> list[Frame]:
        self._sort_files()
        inputs, truths, images = (self._files[role] for role in ("sparse", "truth", "image"))
        if orphans := [key for key in truths if key not in inputs]:
            drives = [f"{drive} ({count:,})" for drive, count in Counter(key[1] for key in orphans).items()]
            self.remarks.append(
                f"Ground truth without a LiDAR map is left out: {first_few(drives)}. "
                f"One is {truths[orphans[0]]}.{'' if inputs else f' {_CURE}'}"
            )
        return [
            Frame(sparse, truths.get(key), images.get(("raw", *key[1:]) if key[0] in _OF_RAW else key), *key)
            for key, sparse in sorted(inputs.items())
        ]

    def _sort_files(self) -> None:
        above = self.root.as_posix()
        for path in self.paths:
            if path.endswith(_CALIBRATION):
                if dates := _DATE.findall(f"{self.root.name}/{path}"):
                    self._days.setdefault(dates[-1], path)
                continue
            for pattern, implied_split in _PATTERNS:
                if match := pattern.search(f"{above}/{path}"):
                    parts = match.groupdict()
                    role = parts.get("role", "image")
                    drive = f"{parts['drive']}_sync" if "drive" in parts else "anonymous"
                    split = parts.get("split") or implied_split
                    key = (split, drive, int(parts.get("camera", 2)), int(parts["frame"]))
                    if parts.get("kind") == "extract":
                        self._unrectified.setdefault(drive, path)
                    elif (parts["suffix"].lower() == "txt") == (role == "intrinsics"):
                        _file(self._files[_ROLES.get(role, role)], key, path, self.root)
                    break

    def owns(self, path: str) -> bool:
        return bool(_OF_KITTI.search(path))

    def assign_splits(self, frames: list[Frame]) -> list[Frame]:
        for frame in frames:
            if not frame.split:
                raise DataError(
                    f"{self.file(frame.sparse)} is in no split. Put its drive in a train or val folder."
                )
            if frame.split in _OF_RAW and not frame.image and frame.drive in self._unrectified:
                raise DataError(
                    f"{self.file(self._unrectified[frame.drive])} is from the unrectified 1392x512 download, "
                    f"but the depth maps are rectified (about 1242x375). {_download(frame.drive)}"
                )
        return frames

    def calibration_of(self, frame: Frame, *, scan: bool) -> Calibration | None:
        own = self._files["intrinsics"].get((frame.split, frame.drive, frame.camera, frame.number or 0))
        path = self._days.get(frame.drive[:10]) if frame.split in _OF_RAW else own
        return self._read_calibration(path, frame.camera) if path else None

    @classmethod
    def explain_sizes(cls, drive: str, size: Size) -> str:
        return (
            f"It is unrectified. {_download(drive)}"
            if size == _UNRECTIFIED
            else super().explain_sizes(drive, size)
        )

    @classmethod
    def frame_name(cls, row: Mapping[str, Any]) -> str:
        return f"{row['drive']}/image_{row['camera']:02d}/{row['frame']:010d}"


def _download(drive: str) -> str:
    return f"Download {drive}.zip, 'synced+rectified data'."


def _file(known: dict[_Key, str], key: _Key, path: str, root: Location) -> None:
    """Record `path`. A frame may lie in two places, but only one of them may be meant."""
    other = known.setdefault(key, path)
    if other == path:
        return
    lossless = [name for name in (other, path) if name.lower().endswith(".png")]
    if len(lossless) == 1:
        known[key] = lossless[0]
    elif (root / other).read_bytes() != (root / path).read_bytes():
        raise DataError(f"{root / other} and {root / path} are the same frame but differ. Remove one.")


def pairing_name(path: str) -> str:
    """A relative path without the parts that differ between a frame's input, image and ground truth."""
    stem = str(PurePosixPath(path).with_suffix(""))
    stem = re.sub(r"_sync_(velodyne_raw|groundtruth_depth|image)_", "_sync_", stem)
    return re.sub(r"proj_depth/(velodyne_raw|groundtruth)/|^(velodyne_raw|groundtruth_depth)/", "", stem)
