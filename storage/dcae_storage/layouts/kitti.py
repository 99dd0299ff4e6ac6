"""KITTI depth completion, however its archives were unpacked.

Each file is recognised by the end of its path, which the archives fix, and never by the folders above
that, which users choose. Files are then joined on drive, camera and frame number.
"""

import functools
import re
from collections import Counter, defaultdict
from pathlib import PurePosixPath

from dcae_storage.bucket import Location
from dcae_storage.calibration import Intrinsics, read_matrix, read_rectified
from dcae_storage.errors import DataError, first_few
from dcae_storage.layouts import FoundFrame, walk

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
CURE = (
    "Unpack data_depth_velodyne.zip or data_depth_selection.zip anywhere in that folder, "
    "keeping their file names."
)
_CALIBRATION = "calib_cam_to_cam.txt"
_DATE = re.compile(r"\d{4}_\d\d_\d\d")

# Split, drive, camera and frame. KITTI raw has no splits, so its images are filed under "raw".
_Key = tuple[str, str, int, int]


def find_frames(root: Location) -> tuple[list[FoundFrame], list[str]]:
    """The frames under `root`, in order, and remarks on files that belong to none."""
    files: dict[str, dict[_Key, str]] = defaultdict(dict)
    calibrations: dict[str, str] = {}
    unrectified: dict[str, str] = {}
    above = root.as_posix()
    for path in walk(root):
        if path.endswith(_CALIBRATION):
            if dates := _DATE.findall(f"{root.name}/{path}"):
                calibrations.setdefault(dates[-1], path)
            continue
        for pattern, implied_split in _PATTERNS:
            if match := pattern.search(f"{above}/{path}"):
                parts = match.groupdict()
                role = parts.get("role", "image")
                drive = f"{parts['drive']}_sync" if "drive" in parts else "anonymous"
                split = parts.get("split") or implied_split
                key = (split, drive, int(parts.get("camera", 2)), int(parts["frame"]))
                if parts.get("kind") == "extract":
                    unrectified.setdefault(drive, path)
                elif not split:
                    raise DataError(f"{root / path} is in no split. Put its drive in a train or val folder.")
                elif (parts["suffix"].lower() == "txt") == (role == "intrinsics"):
                    _file(files[_ROLES.get(role, role)], key, path, root)
                break
    if files["truth"] and not files["sparse"]:
        raise DataError(
            f"No KITTI LiDAR maps under {root} ({len(files['truth']):,} ground-truth maps are there). {CURE}"
        )

    @functools.cache
    def rectified(date: str, camera: int) -> Intrinsics | None:
        return read_rectified(root / calibrations[date], camera) if date in calibrations else None

    frames = []
    for key, sparse in sorted(files["sparse"].items()):
        split, drive, camera, _ = key
        if split in ("train", "val"):
            image = files["image"].get(("raw", *key[1:]))
            intrinsics = rectified(drive[:10], camera)
            if image is None and drive in unrectified:
                raise DataError(
                    f"{root / unrectified[drive]} is from the unrectified 1392x512 download, but the depth "
                    f"maps are rectified (about 1242x375). Download {drive}.zip, 'synced+rectified data'."
                )
        else:
            image = files["image"].get(key)
            intrinsics = read_matrix(root / files["intrinsics"][key]) if key in files["intrinsics"] else None
        frames.append(FoundFrame(*key, sparse, files["truth"].get(key), image, intrinsics))

    orphans = Counter(key[1] for key in files["truth"] if key not in files["sparse"])
    if not orphans:
        return frames, []
    example = next(path for key, path in files["truth"].items() if key not in files["sparse"])
    drives = first_few([f"{drive} ({count:,})" for drive, count in orphans.items()])
    return frames, [f"Ground truth without a LiDAR map is left out: {drives}. One is {example}."]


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
