"""The built-in data: synthetic streets, written in KITTI's layout, and rooms in NYUv2's."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from PIL import Image

from dcae_storage import codec
from dcae_storage.hashes import content_hash
from dcae_storage.index import SYNTHETIC_MARKER
from dcae_storage.locations import cache_folder
from dcae_storage.scenes.rooms import write_rooms
from dcae_storage.scenes.sensors import Camera, photograph, scan
from dcae_storage.scenes.street import build_street
from dcae_storage.work import SILENT, Progress, threaded

Scenes = Literal["streets", "rooms"]

_DATE = "2000_01_01"
_METRES_PER_FRAME = 1.2
_TRUTH_RANGE_M = 80.0


@dataclass(frozen=True)
class Streets:
    """How much to make. `shrink` divides KITTI's 1216x352 frame and focal length."""

    train_drives: int = 8
    train_frames: int = 4
    val_drives: int = 4
    val_frames: int = 1
    shrink: int = 1


def built_in(scenes: Scenes = "streets", progress: Progress = SILENT) -> Path:
    """The folder of the default scenes, which are made on first use."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = cache_folder() / f"{scenes}-{content_hash(source)[:8]}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            scratch = root.with_suffix(".partial")
            shutil.rmtree(scratch, ignore_errors=True)
            if scenes == "rooms":
                write_rooms(scratch, progress=progress)
                _mark(scratch)
            else:
                write_streets(scratch, Streets(), progress)
            scratch.rename(root)
    return root


def write_streets(root: Path, streets: Streets, progress: Progress = SILENT) -> None:
    camera = Camera.like_kitti(streets.shrink)
    day = root / "raw" / _DATE
    day.mkdir(parents=True)
    _mark(root)
    (day / "calib_cam_to_cam.txt").write_text(
        f"P_rect_02: {camera.focal} 0 {camera.cx} 0 0 {camera.focal} {camera.cy} 0 0 0 1 0\n"
    )
    drives = [("train", streets.train_frames)] * streets.train_drives
    drives += [("val", streets.val_frames)] * streets.val_drives
    frames = [(split, drive, frame) for drive, (split, count) in enumerate(drives) for frame in range(count)]

    def write(key: tuple[str, int, int]) -> None:
        split, number, frame = key
        drive, name = f"{_DATE}_drive_{number + 1:04d}_sync", f"{frame + 5:010d}.png"
        street = build_street(np.random.default_rng([number]))
        position = np.array([0, 0, frame * _METRES_PER_FRAME], np.float32)
        image, depth_m = photograph(street, camera, position)
        sparse_m = scan(street, camera, position, np.random.default_rng([number, frame]))
        # As in KITTI, truth reaches no higher and no farther than the LiDAR.
        depth_m[: int(camera.cy - camera.focal * np.tan(np.radians(2.5)))] = 0
        depth_m[depth_m > _TRUTH_RANGE_M] = 0
        maps = root / split / drive / "proj_depth"
        folders = [
            maps / "velodyne_raw/image_02",
            maps / "groundtruth/image_02",
            day / drive / "image_02/data",
        ]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        codec.write_depth(folders[0] / name, sparse_m)
        codec.write_depth(folders[1] / name, depth_m)
        Image.fromarray(image).save(folders[2] / name, compress_level=1)

    for _ in progress.track(threaded(write, frames), len(frames), "Making synthetic streets"):
        pass


def _mark(root: Path) -> None:
    (root / SYNTHETIC_MARKER).write_text("These frames are ray-cast, not recorded.\n")
