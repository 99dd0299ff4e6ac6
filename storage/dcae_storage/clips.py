"""Clips: the frames that one camera took on one drive, and which of them are near each other in time."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dcae_storage.manifest import INTRINSICS, digest_of

_NEAR, _FARTHEST = 3, 10  # In frame numbers, of which KITTI has ten a second


@dataclass(frozen=True)
class Clip:
    start: int  # The place of its first frame in the list that it is from
    numbers: np.ndarray  # Rising
    digest: str  # Of its images, LiDAR maps and camera

    def neighbours(self, at: int) -> list[int]:
        """The places in the clip within 3 frame numbers. A side without any takes its nearest, within 10."""
        found = []
        for side in (-1, 1):
            places = [
                p for p in range(at + side, at + side * (_NEAR + 1), side) if 0 <= p < len(self.numbers)
            ]
            gaps = np.abs(self.numbers[places] - self.numbers[at])
            found += places[: max((gaps <= _NEAR).sum(), (gaps[:1] <= _FARTHEST).sum())]
        return sorted(found)


def clips_of(rows: pa.Table) -> list[Clip]:
    """Of manifest rows, in the manifest's order."""
    clips, start = [], 0
    for _, group in itertools.groupby(
        zip(rows["drive"].to_pylist(), rows["camera"].to_pylist(), strict=True)
    ):
        own = rows.slice(start, len(list(group))).select(["frame", "sparse_hash", "image_hash", *INTRINSICS])
        clips.append(Clip(start, own["frame"].to_numpy(), digest_of(own)))
        start += len(own)
    return clips
