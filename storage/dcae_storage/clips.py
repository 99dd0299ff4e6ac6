"""Clips: the frames that one camera took on one drive, and which of them are near each other in time."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dcae_storage.hashes import digest_of
from dcae_storage.manifest import INTRINSICS, POSES, scan_columns

_NEAR, _FARTHEST = 3, 10  # In frame numbers, of which KITTI has ten a second


@dataclass(frozen=True)
class Clip:
    start: int  # The place of its first frame in the list that it is from
    numbers: np.ndarray  # Rising
    digest: str  # Of its images, LiDAR maps and camera
    supplied: pa.Table | None = None  # Each frame's pose and world, if all came with one

    def supplied_pose(self, at: int, other: int) -> np.ndarray | None:
        """[R | t] from one frame's camera to the other's. None if they are of different recordings."""
        assert self.supplied is not None
        here, there = (self.supplied.slice(place, 1).to_pylist()[0] for place in (at, other))
        if here["world"] != there["world"]:
            return None
        to_world = [np.reshape([*row["pose"], 0, 0, 0, 1], (4, 4)) for row in (there, here)]
        return np.linalg.solve(*to_world)[:3]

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


def clips_of(rows: pa.Table, reading: object = None) -> list[Clip]:
    """Of manifest rows, in the manifest's order. `reading` is whatever else decides their depth."""
    clips, start = [], 0
    for _, group in itertools.groupby(
        zip(rows["drive"].to_pylist(), rows["camera"].to_pylist(), strict=True)
    ):
        own = rows.slice(start, len(list(group)))
        content = own.select(["frame", "sparse_hash", "image_hash", *INTRINSICS, *scan_columns(own)])
        digest = digest_of(content, *filter(None, [reading]))
        supplied = None if own["pose"].null_count else own.select(POSES)
        clips.append(Clip(start, own["frame"].to_numpy(), digest, supplied))
        start += len(own)
    return clips


def partners(rows: pa.Table, kind: str) -> np.ndarray:
    """For each of the manifest's rows, the place of its other frame among them, or -1."""
    drives, cameras, numbers = (rows[name].to_pylist() for name in ("drive", "camera", "frame"))
    found = np.full(len(rows), -1)
    if kind == "stereo":
        moments: dict[tuple[str, int], list[int]] = {}
        for at, moment in enumerate(zip(drives, numbers, strict=True)):
            moments.setdefault(moment, []).append(at)
        for together in (each for each in moments.values() if len(each) > 1):
            found[together] = np.roll(together, -1)
        return found
    for at in range(len(rows) - 1):
        one_clip = (drives[at], cameras[at]) == (drives[at + 1], cameras[at + 1])
        if one_clip and numbers[at + 1] - numbers[at] <= _FARTHEST:
            here, there = (at, at + 1) if kind == "next" else (at + 1, at)
            found[here] = there
    return found
