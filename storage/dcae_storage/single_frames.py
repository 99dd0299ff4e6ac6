"""The cache for runs that read a small part of a large data set: a pack for each frame, made on first use."""

import shutil
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from dcae_storage.locations import cache_folder
from dcae_storage.packs import FORMAT_VERSION, Damaged, Pack, record_of, write_pack

_SPARE_BYTES = 5 << 30


class SingleFrames:
    """`slot` says what the frames are, and `key` covers all that decides them. Older keys are removed."""

    def __init__(self, slot: str, key: str) -> None:
        self._folder = cache_folder() / "single-frames" / slot / f"{key}.v{FORMAT_VERSION}"
        for stale in self._folder.parent.glob("*"):
            if stale != self._folder:
                shutil.rmtree(stale, ignore_errors=True)

    def read(
        self, index: int, shape: tuple[int, ...], rows: slice, columns: slice, make: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """`shape` is (H, W) for depth and (H, W, C) for an image. A damaged frame is made again."""
        path = self._folder / str(index)
        with suppress(FileNotFoundError, Damaged):
            pack, (height, width, *channels) = Pack(path, 1), shape
            if channels:
                return pack.image(0, (height, width, channels[0]), rows, columns)
            return pack.depth_m(0, (height, width), rows, columns)
        frame = make()
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self._folder.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free > _SPARE_BYTES:
                write_pack(path, [record_of(0, frame)], 1)
        return frame[rows, columns]
