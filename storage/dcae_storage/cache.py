"""The frame cache: each plane decoded once into one file, which all trials on a node map into memory.

A pack starts with N + 1 uint64 offsets, which bound one record for each frame. An image's record is its
pixels. A depth map's is row-compressed, so that a crop touches only its own rows: H + 1 uint32 counts of
the points above each row, then the points' uint32 positions in the frame, then their uint16 codes.
"""

import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock

from dcae_storage.atomic import atomic_path
from dcae_storage.checks import spread
from dcae_storage.locations import cache_folder, path_key
from dcae_storage.planes import CHANNELS, FilePlane, Plane
from dcae_storage.work import SILENT, Progress, threaded

FORMAT_VERSION = 1
_SPARE_BYTES = 1 << 30


class PackedPlane:
    def __init__(self, path: Path, source: FilePlane) -> None:
        self._path, self._source = path, source
        self._bytes = np.asarray(np.memmap(path, mode="r"))
        self._offsets = self._bytes[: 8 * (len(source) + 1)].view(np.uint64)

    def __reduce__(self) -> tuple[type["PackedPlane"], tuple[Path, FilePlane]]:
        # A loader process must map the file again, not receive a copy of it.
        return PackedPlane, (self._path, self._source)

    def read(self, index: int, rows: slice) -> np.ndarray:
        record = self._bytes[self._offsets[index] : self._offsets[index + 1]]
        height, width = int(self._source.heights[index]), int(self._source.widths[index])
        if channels := CHANNELS.get(self._source.name):
            return record[: height * width * channels].reshape(height, width, channels)[rows]
        top, bottom, _ = rows.indices(height)
        above = record[: 4 * (height + 1)].view(np.uint32)
        points, count = record[above.nbytes :], int(above[-1])
        wanted = slice(above[top], above[bottom])
        positions = points[: 4 * count].view(np.uint32)[wanted]
        codes = np.zeros((bottom - top) * width, np.uint16)
        codes[positions - top * width] = points[4 * count : 6 * count].view(np.uint16)[wanted]
        return codes.reshape(-1, width)


def open_plane(source: FilePlane, *, build: bool, progress: Progress = SILENT) -> Plane:
    """The packed form of a plane if it exists or may be built and fits; otherwise the files themselves."""
    folder = cache_folder() / "frames"
    if packed := _existing(folder, source):
        return packed
    if not build:
        return source
    folder.mkdir(parents=True, exist_ok=True)
    slot = f"{path_key(source.root)}-{source.split}-{source.name}"
    with FileLock(folder / f"{slot}.lock"):
        if packed := _existing(folder, source):
            return packed
        # Packs of this data as it was before, and what a killed builder left.
        for stale in folder.glob(f"*{slot}-*"):
            stale.unlink()
        needed, free = estimate_bytes(source), shutil.disk_usage(folder).free
        label = f"{source.split}/{source.name}"
        if needed + _SPARE_BYTES > free:
            progress.note(
                f"Caching {label} needs about {size_text(needed)}, and {folder} has {size_text(free)} free. "
                "Decoding the files instead, which is slower; set DCAE_CACHE to a larger disk."
            )
            return source
        progress.note(f"Caching {label}: about {size_text(needed)} in {folder} ({size_text(free)} free).")
        path = folder / f"{slot}-{source.digest}.v{FORMAT_VERSION}"
        _write(path, source, progress, f"Caching {label}")
        return PackedPlane(path, source)


def estimate_bytes(source: FilePlane) -> int:
    """The size of a plane's pack, from a few of its frames."""
    sampled = np.flatnonzero(source.present)[spread(int(source.present.sum()), 8)]
    mean = sum(len(_record(source, index)) for index in sampled.tolist()) / max(len(sampled), 1)
    return round(mean * source.present.sum()) + 8 * (len(source) + 1)


def _existing(folder: Path, source: FilePlane) -> PackedPlane | None:
    # Found by content alone, so that a data set keeps its cache when it moves.
    for path in folder.glob(f"*-{source.digest}.v{FORMAT_VERSION}"):
        end = np.fromfile(path, np.uint64, count=1, offset=8 * len(source))
        if end.tolist() == [path.stat().st_size]:
            return PackedPlane(path, source)
    return None


def _write(path: Path, source: FilePlane, progress: Progress, label: str) -> None:
    offsets = np.zeros(len(source) + 1, np.uint64)
    records = threaded(lambda index: _record(source, index), range(len(source)))
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        offsets[0] = file.seek(offsets.nbytes)
        for index, record in enumerate(progress.track(records, len(source), label)):
            file.write(record)
            offsets[index + 1] = file.tell()
        file.seek(0)
        file.write(offsets.tobytes())


def _record(source: FilePlane, index: int) -> bytes:
    if not source.present[index]:
        return b""
    frame = source.read(index)
    if source.name in CHANNELS:
        record = frame.tobytes()
    else:
        positions = np.flatnonzero(frame != 0)
        above = np.searchsorted(positions, np.arange(len(frame) + 1) * frame.shape[1])
        record = (
            np.concatenate([above, positions]).astype(np.uint32).tobytes() + frame.flat[positions].tobytes()
        )
    return record + bytes(-len(record) % 8)


def size_text(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
