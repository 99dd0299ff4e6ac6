"""Time and memory of indexing and caching as a data set grows, and what the cache gains.

    python benchmarks/storage.py 8600 86000

Each size runs in a process of its own, on hard links to a few synthetic frames of KITTI's size. The files
are thus in the page cache: this measures our work, not the disk's.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dcae_storage import scenes
from dcae_storage.cache import PackedPlane, open_plane
from dcae_storage.index import open_data
from dcae_storage.planes import FilePlane, Plane

FRAMES_PER_DRIVE = 500
READS = 300


def link_frames(source: Path, root: Path, count: int, split: str = "train") -> None:
    rows = open_data(source).rows(split).to_pylist()
    for index in range(count):
        number = index // FRAMES_PER_DRIVE + (0 if split == "train" else 5000)
        drive, row = f"2000_01_01_drive_{number:04d}_sync", rows[index % len(rows)]
        for role in ("sparse", "truth", "image"):
            path = (root / row[role].replace(row["drive"], drive)).with_stem(f"{index:010d}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(source / row[role])


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DCAE_CACHE"] = f"{scratch}/cache"
        root = Path(scratch) / "data"
        link_frames(scenes.built_in(), root, count)
        first_s, again_s = (seconds(lambda: open_data(root)) for _ in range(2))
        files = FilePlane(open_data(root), "train", "sparse")
        index_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        pack_s = seconds(lambda: open_plane(files, build="whole"))
        pack_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        def reading_s(plane: Plane) -> float:
            indices = np.random.default_rng(0).integers(count, size=READS).tolist()
            return seconds(lambda: [plane.read(index, slice(None)).shape for index in indices])

        packed, decoding_s = open_plane(files, build=False), reading_s(files)
        assert isinstance(packed, PackedPlane)
        first_gain, gain = (decoding_s / reading_s(packed) for _ in range(2))
        print(
            f"{count:,} frames: index {first_s:.1f} s, again {again_s:.1f} s, peak {index_mb:.0f} MB; "
            f"pack LiDAR {pack_s:.1f} s, peak {pack_mb:.0f} MB; "
            f"a packed read is {first_gain:.0f}x quicker at first touch, then {gain:.0f}x"
        )


if __name__ == "__main__":
    for size in sys.argv[1:]:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(int(size),))
        process.start()
        process.join()
