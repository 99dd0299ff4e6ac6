"""Training frames with the way to the previous, the next and the stereo frame of each."""

from dataclasses import replace

import numpy as np

from dcae_core.data import poses
from dcae_core.data.source import ALL
from dcae_core.data.views import View
from dcae_platform.data.motion import Posed
from dcae_storage.checks import spread
from dcae_storage.clips import partners
from dcae_storage.frames import Frames

_RIG_FRAMES = 7


class WithOthers(View):
    """`posed` is the same frames with their motion, if the run needs that."""

    def __init__(
        self, frames: Frames, posed: Posed | None, kinds: tuple[str, ...], *, with_poses: bool
    ) -> None:
        super().__init__(frames)
        self.sparse_m, self.truth_m = frames.sparse_m, frames.truth_m
        self._posed, self._with_poses, rows = posed, with_poses, frames.rows
        self._partners = {kind: partners(rows, kind) for kind in kinds}
        self._clips = list(zip(rows["drive"].to_pylist(), rows["camera"].to_pylist(), strict=True))
        self._supplied = rows.select(["pose", "world"])
        self._rigs: dict[tuple[object, object], np.ndarray | None] = {}
        if posed:
            self.motion, self.kept = posed.motion, posed.kept

    def other(self, index: int, kind: str) -> tuple[int, np.ndarray | None] | None:
        if (other := int(self._partners[kind][index])) < 0:
            return None
        if not self._with_poses:
            return other, None
        in_time = self._posed if kind != "stereo" else None
        pose = in_time.poses(index).get(other) if in_time else self._stereo_pose(index, other)
        return None if pose is None else (other, pose)

    def _stereo_pose(self, index: int, other: int) -> np.ndarray | None:
        here, there = (self._supplied.slice(at, 1).to_pylist()[0] for at in (index, other))
        if here["pose"] and there["pose"] and here["world"] == there["world"]:
            return np.linalg.solve(
                *(np.reshape([*row["pose"], 0, 0, 0, 1], (4, 4)) for row in (there, here))
            )[:3]
        if (pair := (self._clips[index], self._clips[other])) not in self._rigs:
            self._rigs[pair] = self._rig(*pair)
        return self._rigs[pair]

    def _rig(self, clip: object, other_clip: object) -> np.ndarray | None:
        """Two cameras are fixed to each other, so a few frames of a drive give the pose of all."""
        others = self._partners["stereo"]
        pairs = [
            (at, int(others[at]))
            for at, each in enumerate(self._clips)
            if each == clip and others[at] >= 0 and self._clips[others[at]] == other_clip
        ]
        estimates = (self._estimated(*pairs[at]) for at in spread(len(pairs), _RIG_FRAMES))
        found = [pose for pose in estimates if pose is not None]
        return min(found, key=lambda pose: np.abs(pose - np.median(found, axis=0)).sum(), default=None)

    def _estimated(self, index: int, other: int) -> np.ndarray | None:
        def features(at: int) -> poses.Features:
            image = self.image(at, ALL, ALL)
            assert image is not None
            return poses.find_features(image, self.sparse_m(at, ALL, ALL))

        ours, theirs, there = self.intrinsics(index), self.intrinsics(other), features(other)
        as_ours = (there.pixels - theirs[2:]) / theirs[:2] * ours[:2] + ours[2:]
        return poses.relative_pose(features(index), replace(there, pixels=as_ours), ours)
