"""The frame cache: each plane decoded once into a pack, which all trials on a node map into memory."""

import shutil
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock

from dcae_storage.checks import spread
from dcae_storage.hashes import content_hash
from dcae_storage.locations import cache_folder, path_key
from dcae_storage.packs import FORMAT_VERSION, Damaged, Pack, record_of, write_pack
from dcae_storage.planes import ALL, CHANNELS, FilePlane, Plane
from dcae_storage.single_frames import SingleFrames
from dcae_storage.work import SILENT, Progress, threaded

_SPARE_BYTES = 1 << 30
_PROBED = 16
FEW_FRAMES = 2000  # Which take under a minute to pack

# Whether the cache may be written. True packs a plane of few frames at once, and keeps those of a larger one
# as they are read. "whole" packs any plane at once.
Caching = bool | Literal["whole"]


class PackedPlane:
    """What it reads is checked. If that is damaged, the files serve, and the next run packs them again."""

    def __init__(self, path: Path, source: FilePlane) -> None:
        self._path, self._source = path, source
        self._pack: Pack | None = Pack(path, len(source))

    def __reduce__(self) -> tuple[object, tuple[Path, FilePlane]]:
        # A loader process must map the file again, not receive a copy of it.
        return _reopened, (self._path, self._source)

    def read(self, index: int, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        if self._pack:
            try:
                return self._unpack(self._pack, index, rows, columns)
            except Damaged:
                self._pack = None
                warnings.warn(f"{_discard(self._path)} Decoding the files instead.", stacklevel=1)
        return self._source.read(index, rows, columns)

    def spot_check(self) -> None:
        """Raise if a few frames show wide damage, or that the layout's code now decodes otherwise."""
        assert self._pack
        present = np.flatnonzero(self._source.present)
        for index in present[spread(len(present), _PROBED)].tolist() + present[-1:].tolist():
            frame = self._unpack(self._pack, index, ALL, ALL)
        if len(present) and not np.array_equal(frame, self._source.read(int(present[-1]))):
            raise Damaged

    def _unpack(self, pack: Pack, index: int, rows: slice, columns: slice) -> np.ndarray:
        height, width = int(self._source.heights[index]), int(self._source.widths[index])
        if channels := CHANNELS.get(self._source.name):
            return pack.image(index, (height, width, channels), rows, columns)
        return pack.depth_m(index, (height, width), rows, columns)


class LazyPlane:
    """Keeps each frame from when it is first read."""

    def __init__(self, source: FilePlane, slot: str) -> None:
        # A frame tells whether the layout's code still decodes as it did.
        sample = source.read(int(source.present.argmax())).tobytes() if source.present.any() else b""
        self._source, self._kept = source, SingleFrames(slot, content_hash(source.digest.encode() + sample))

    def read(self, index: int, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        source, channels = self._source, CHANNELS.get(self._source.name)
        shape = (int(source.heights[index]), int(source.widths[index]), *filter(None, [channels]))
        return self._kept.read(index, shape, rows, columns, partial(source.read, index))


def open_plane(
    source: FilePlane, *, build: Caching, used: int | None = None, progress: Progress = SILENT
) -> Plane:
    """The packed form of a plane if it exists or may be built and fits; otherwise the files themselves.

    `used` says how many of its frames will be read.
    """
    folder = cache_folder() / "frames"
    if packed := _existing(folder, source, progress):
        return packed
    if not build:
        return source
    slot = f"{path_key(source.root)}-{source.split}-{source.name}"
    seldom = used is not None and len(source) > max(4 * used, FEW_FRAMES // 10)
    if build != "whole" and (seldom or len(source) > FEW_FRAMES):
        return LazyPlane(source, slot)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{slot}.lock"):
        if packed := _existing(folder, source, progress):
            return packed
        # Packs of this data as it was before, and what a killed builder left.
        for stale in folder.glob(f"*{slot}-*"):
            stale.unlink(missing_ok=True)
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
        records = threaded(lambda index: _record(source, index), range(len(source)))
        write_pack(path, progress.track(records, len(source), f"Caching {label}"), len(source))
        return PackedPlane(path, source)


def estimate_bytes(source: FilePlane) -> int:
    """The size of a plane's pack, from a few of its frames."""
    sampled = np.flatnonzero(source.present)[spread(int(source.present.sum()), 8)]
    mean = sum(len(_record(source, index)) for index in sampled.tolist()) / max(len(sampled), 1)
    return round(mean * source.present.sum()) + 8 * (len(source) + 1)


def _existing(folder: Path, source: FilePlane, progress: Progress) -> PackedPlane | None:
    # Found by content alone, so that a data set keeps its cache when it moves.
    for path in folder.glob(f"*-{source.digest}.v{FORMAT_VERSION}"):
        try:
            (packed := PackedPlane(path, source)).spot_check()
            return packed
        except Damaged:
            message = _discard(path)
            warnings.warn(message, stacklevel=1) if progress is SILENT else progress.note(message)
        except FileNotFoundError:  # Another process has just discarded it.
            continue
    return None


def _reopened(path: Path, source: FilePlane) -> Plane:
    with suppress(FileNotFoundError, Damaged):
        return PackedPlane(path, source)
    return source


def _discard(path: Path) -> str:
    with suppress(OSError):
        path.unlink()
    return f"The cache file {path} is damaged, or no longer matches the frames, and is discarded."


def _record(source: FilePlane, index: int) -> bytes:
    return record_of(index, source.read(index)) if source.present[index] else b""


def size_text(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
