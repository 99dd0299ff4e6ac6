"""A pack: the decoded frames of one plane, in one file that is mapped into memory.

It starts with N + 1 uint64 offsets, which bound one record for each frame. A record is cut into B bands of
rows, so that a crop touches and checks only its own: B + 1 uint64 offsets within the record, B uint64
checksums, and the bands. An image's band is its pixels. A depth map's is its points, each as a uint32
position in the frame and float32 metres.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from dcae_storage.atomic import atomic_path

FORMAT_VERSION = 2
_BAND_ROWS = 32
_POINT = np.dtype([("position", "<u4"), ("depth_m", "<f4")])


class Damaged(Exception):
    """The bytes of a pack are not those that were written."""


def record_of(index: int, frame: np.ndarray) -> bytes:
    """From a uint8 (H, W, C) image or float32 (H, W) metres."""
    tops = np.append(np.arange(0, len(frame), _BAND_ROWS), len(frame))
    if frame.ndim == 3:
        body, ends = frame.tobytes(), tops * frame[0].nbytes
    else:
        positions = np.flatnonzero(frame != 0)
        points = np.empty(len(positions), _POINT)
        points["position"], points["depth_m"] = positions, frame.take(positions)
        body, ends = points.tobytes(), np.searchsorted(positions, tops * frame.shape[1]) * _POINT.itemsize
    sums = _checksums(index, memoryview(body), ends.tolist())
    head = np.array([*(ends + 8 * (2 * len(ends) - 1)).tolist(), *sums], np.uint64)
    return head.tobytes() + body + bytes(-len(body) % 8)


def write_pack(path: Path, records: Iterable[bytes], count: int) -> None:
    offsets = np.zeros(count + 1, np.uint64)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        offsets[0] = file.seek(offsets.nbytes)
        for index, record in enumerate(records):
            file.write(record)
            offsets[index + 1] = file.tell()
        file.seek(0)
        file.write(offsets.tobytes())


class Pack:
    def __init__(self, path: Path, count: int) -> None:
        if path.stat().st_size < 8 * (count + 1):
            raise Damaged
        self._bytes = np.memmap(path, mode="r").data
        self._offsets = self._bytes[: 8 * (count + 1)].cast("Q")
        if self._offsets[-1] != len(self._bytes):
            raise Damaged

    def image(self, index: int, shape: tuple[int, int, int], rows: slice, columns: slice) -> np.ndarray:
        top, bottom, _ = rows.indices(shape[0])
        pixels = np.frombuffer(self._bands(index, shape[0], top, bottom), np.uint8).reshape(-1, *shape[1:])
        return pixels[top % _BAND_ROWS :][: bottom - top, columns]

    def depth_m(self, index: int, size: tuple[int, int], rows: slice, columns: slice) -> np.ndarray:
        (top, bottom, _), width = rows.indices(size[0]), size[1]
        points = np.frombuffer(self._bands(index, size[0], top, bottom), _POINT)
        positions = points["position"].astype(np.intp) - top * width
        first, last = positions.searchsorted([0, (bottom - top) * width])
        depth_m = np.zeros((bottom - top) * width, np.float32)
        depth_m[positions[first:last]] = points["depth_m"][first:last]
        return depth_m.reshape(-1, width)[:, columns]

    def _bands(self, index: int, height: int, top: int, bottom: int) -> memoryview:
        record = self._bytes[self._offsets[index] : self._offsets[index + 1]]
        count, first, last = -(-height // _BAND_ROWS), top // _BAND_ROWS, -(-bottom // _BAND_ROWS)
        if len(record) < 8 * (2 * count + 1):
            raise Damaged
        head = record[: 8 * (2 * count + 1)].cast("Q").tolist()
        ends = head[first : last + 1]
        if _checksums(index, record, ends) != head[count + 1 + first : count + 1 + last]:
            raise Damaged
        return record[ends[0] : ends[-1]]


def _checksums(index: int, content: memoryview, ends: list[int]) -> list[int]:
    """Seeded, so that one frame's bytes do not pass for another's."""
    return [xxh3_64_intdigest(content[start:end], index) for start, end in itertools.pairwise(ends)]
