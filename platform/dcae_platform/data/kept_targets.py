"""Keeping the targets that merging makes, since each costs far more than a crop of it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from dcae_core.data import merging, points, poses
from dcae_core.data.source import ALL
from dcae_storage.clips import Clip
from dcae_storage.frames import Frames
from dcae_storage.hashes import content_hash, digest_of
from dcae_storage.locations import path_key
from dcae_storage.single_frames import SingleFrames

_IN_MEMORY = 256  # Frames, of about 1 MB each
MERGING_CODE = content_hash(
    b"".join(Path(str(each.__file__)).read_bytes() for each in (merging, points, poses))
)


class KeptTargets:
    """In the node's cache, where all its loaders and trials find them. Without that, some in memory."""

    def __init__(self, frames: Frames, clips: Sequence[Clip], *, caching: bool) -> None:
        self._frames, self._clips = frames, clips
        self._slot = f"{path_key(frames.root)}-{len(frames)}" if caching else None
        self._on_disk, self._in_memory = dict[str, SingleFrames](), dict[tuple[str, int], csr_array]()

    def read(
        self, name: str, index: int, rows: slice, columns: slice, make: Callable[[], np.ndarray]
    ) -> np.ndarray:
        if self._slot:
            if name not in self._on_disk:
                self._on_disk[name] = SingleFrames(f"{self._slot}-{name}", self._digest())
            return self._on_disk[name].read(index, self._frames.size(index), rows, columns, make)
        if (name, index) not in self._in_memory:
            if len(self._in_memory) == _IN_MEMORY:
                return make()[rows, columns]
            self._in_memory[name, index] = csr_array(make())
        return self._in_memory[name, index][rows, columns].toarray()

    def _digest(self) -> str:
        """Of all that merging reads. A frame tells whether the layout's code still decodes as it did."""
        clips = [(clip.digest, clip.supplied and digest_of(clip.supplied)) for clip in self._clips]
        return content_hash(
            repr((clips, MERGING_CODE)).encode() + self._frames.sparse_m(0, ALL, ALL).tobytes()
        )
