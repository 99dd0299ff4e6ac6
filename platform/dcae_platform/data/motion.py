"""Training frames with the camera's motion to their neighbours, as supplied, or else estimated once."""

import bisect
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dcae_core.data import poses
from dcae_core.data.source import ALL, Motion
from dcae_core.data.views import View
from dcae_platform.data.kept_targets import KeptTargets
from dcae_platform.data.requirements import WITHOUT_POSES
from dcae_storage.bucket import Location
from dcae_storage.checks import spread
from dcae_storage.clips import Clip, clips_of
from dcae_storage.errors import DataError
from dcae_storage.frames import Frames
from dcae_storage.hashes import content_hash
from dcae_storage.locations import cache_folder
from dcae_storage.poses import FORMAT_VERSION, Poses, read_poses, write_poses
from dcae_storage.work import SILENT, Progress, threaded

_MOVED_M = 0.1  # Over less, the two images are alike at any depth.
_BLOCK = 128  # Frames whose features are found at once
_RECENT = 24  # Frames whose features are kept, for a chain of poses that is asked for frame by frame
_PROBED = 30
_MERGING_SHARE = 1 / 3
_COMPARED, _LEAST_COMPARED, _SAME_WAY = 8, 3, 0.5  # Frames, pairs, and the cosine between two motions
_FRAMES_A_POSE = 4  # What a lone frame's poses cost, in frames of a whole clip, which share their features
_ESTIMATOR = content_hash(Path(poses.__file__).read_bytes())[:8]


class Posed(View):
    """A clip that `store` has not put in `folder` is estimated frame by frame, with the same result.

    `merging` says that a frame without a neighbour teaches nothing, so that many must have one. `used` lists
    the frames that a run reads, if not all.
    """

    def __init__(
        self,
        frames: Frames,
        folder: Location | None,
        *,
        merging: bool = False,
        used: np.ndarray | None = None,
        caching: bool = False,
    ) -> None:
        super().__init__(frames)
        self.sparse_m, self.truth_m = frames.sparse_m, frames.truth_m
        self._clips, self._folder = (
            clips_of(frames.rows, frames.reader.stated and frames.reader.digest),
            folder,
        )
        self._known: dict[str, Poses] = {}
        self._recent: dict[int, poses.Features] = {}
        self._least_share = _MERGING_SHARE if merging else 0
        self._used = np.arange(len(frames)) if used is None else used
        self.kept = KeptTargets(frames, self._clips, caching=caching).read

    def poses(self, index: int) -> dict[int, np.ndarray | None]:
        """To each frame near in time, by its index. None where no pose was found."""
        clip = self._clip_of(index)
        at = index - clip.start
        if clip.supplied is not None:
            return {clip.start + other: clip.supplied_pose(at, other) for other in clip.neighbours(at)}
        found = self._estimated(clip, at)
        return {clip.start + int(np.searchsorted(clip.numbers, other)): found[other] for other in found}

    def motion(self, index: int) -> Motion:
        found = self.poses(index)
        moved = {
            other: pose
            for other, pose in found.items()
            if pose is not None and np.linalg.norm(pose[:, 3]) > _MOVED_M
        }
        return Motion(moved, sum(pose is None for pose in found.values()) / max(len(found), 1))

    def _clip_of(self, index: int) -> Clip:
        return self._clips[bisect.bisect(self._clips, index, key=lambda clip: clip.start) - 1]

    def _estimated(self, clip: Clip, at: int) -> dict[int, np.ndarray | None]:
        if clip.digest not in self._known:
            self._known[clip.digest] = self._stored(clip, warnings.warn)[0] or {}
        known, number = self._known[clip.digest], int(clip.numbers[at])
        if number not in known:
            known.update(self._estimate(clip, [at]))
        return known[number]

    def work_left(self) -> dict[int, int]:
        """What each clip that has no stored poses would cost, in frames, by its number."""
        return {
            number: min(len(self._places(clip)) * _FRAMES_A_POSE, len(clip.numbers))
            for number, clip in enumerate(self._clips)
            if self._places(clip) and not any(path.exists() for path, _ in self._files(clip))
        }

    def store_clips(self, numbers: Iterable[int], progress: Progress = SILENT) -> None:
        """Put these in the folder, and in the cache for other results folders."""
        for clip in (self._clips[number] for number in numbers if self._places(self._clips[number])):
            found, lacking = self._stored(clip, progress.note)
            if found is None:
                places, label = self._places(clip), f"Poses of {self.name(clip.start).rpartition('/')[0]}"
                found = dict(progress.track(self._estimate(clip, places), len(places), label))
            for path in lacking:
                write_poses(found, path)

    def store(self, progress: Progress) -> None:
        """Every clip that is not yet stored. Say what was found."""
        self.check_supplied()
        self.store_clips(range(len(self._clips)), progress)
        supplied = sum(len(clip.numbers) for clip in self._clips if clip.supplied is not None)
        came = f" The poses of {supplied:,} frames came with the data." if supplied else ""
        judged = self._used if len(self._used) >= _PROBED else spread(len(self), _PROBED)
        progress.note(self._summary(judged.tolist()) + came)

    def probe(self) -> None:
        """Refuse frames without poses, as `store` does, but from a few of them."""
        self.check_supplied()
        tried = spread(len(self), _PROBED).tolist()
        posed = itertools.accumulate(not self._kind(index) for index in tried)
        if not any(count > self._least_share * len(tried) for count in posed):
            self._summary(tried)

    def check_supplied(self) -> None:
        """Poses of the world in the camera, or of another sensor, are well-formed too. The images tell."""
        supplied = [
            clip.start + at
            for clip in self._clips
            if clip.supplied is not None
            for at in range(len(clip.numbers))
        ]
        cosines = []
        for index in (supplied[at] for at in spread(len(supplied), _COMPARED)):
            clip = self._clip_of(index)
            [(_, seen)] = self._estimate(clip, [index - clip.start])
            for other, pose in self.motion(index).poses.items():
                estimate = seen[int(clip.numbers[other - clip.start])]
                if estimate is not None and (length_m := np.linalg.norm(estimate[:, 3])) > _MOVED_M:
                    cosines.append(pose[:, 3] @ estimate[:, 3] / np.linalg.norm(pose[:, 3]) / length_m)
        if len(cosines) >= _LEAST_COMPARED and np.median(cosines) < _SAME_WAY:
            raise DataError(
                f"By the poses that came with {self.name(supplied[0])} and others, the camera moves another "
                "way than its images show. A pose must take the camera's axes (x right, y down, z ahead) to "
                "the world's. Convert them, or move them away, so that poses are estimated."
            )

    def _summary(self, indices: Sequence[int]) -> str:
        kinds = Counter(map(self._kind, indices))
        lacking = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if kind)
        if kinds[""] <= self._least_share * len(indices):
            raise DataError(
                f"This run needs consecutive frames of a moving camera. Of {len(indices):,} training frames, "
                f"{lacking}. Add such drives. {WITHOUT_POSES}"
            )
        found = f"There is a posed neighbour for {kinds['']:,} of {len(indices):,} frames"
        return f"{found}; {lacking}." if lacking else f"{found}."

    def _kind(self, index: int) -> str:
        """Why a frame has no neighbour to use; empty if it has one."""
        motion = self.motion(index)
        if motion.poses:
            return ""
        return "gave no pose" if motion.failure_share == 1 else "stand still or have no frame near"

    def _places(self, clip: Clip) -> list[int]:
        """Those whose poses are to be estimated: the used ones, or all where that costs no more."""
        first, last = np.searchsorted(self._used, (clip.start, clip.start + len(clip.numbers)))
        if clip.supplied is not None:
            return []
        if (last - first) * _FRAMES_A_POSE >= len(clip.numbers):
            return list(range(len(clip.numbers)))
        return (self._used[first:last] - clip.start).tolist()

    def _files(self, clip: Clip) -> list[tuple[Location, list[int]]]:
        """Each with the places that it has. Those of the whole clip come first, since they serve any run."""
        parts, places = {"": list(range(len(clip.numbers)))}, self._places(clip)
        if len(places) < len(clip.numbers):
            parts[f"-{content_hash(repr(places).encode())[:8]}"] = places
        return [
            (folder / "poses" / f"{clip.digest}-{_ESTIMATOR}{part}.v{FORMAT_VERSION}.parquet", parts[part])
            for part in parts
            for folder in filter(None, (self._folder, cache_folder()))
        ]

    def _stored(self, clip: Clip, tell: Callable[[str], object]) -> tuple[Poses | None, list[Location]]:
        """The poses, if they are stored undamaged; and the files that should have them but do not."""
        numbers, found, lacking = clip.numbers.tolist(), None, list[Location]()
        for places, files in itertools.groupby(self._files(clip), key=lambda file: file[1]):
            lacking = []
            for path, _ in files:
                if not path.exists():
                    lacking.append(path)
                    continue
                pairs = {(numbers[at], numbers[other]) for at in places for other in clip.neighbours(at)}
                if (stored := read_poses(path, pairs)) is None:
                    tell(f"The poses in {path} are damaged, and are not used.")
                    lacking.append(path)
                else:
                    found = stored
            if found is not None:
                break
        return found, lacking

    def _estimate(
        self, clip: Clip, places: Sequence[int]
    ) -> Iterator[tuple[int, dict[int, np.ndarray | None]]]:
        features: dict[int, poses.Features] = {}

        def find(at: int) -> poses.Features:
            if recent := self._recent.get(clip.start + at):
                return recent
            image = self.image(clip.start + at, ALL, ALL)
            assert image is not None
            return poses.find_features(image, self.sparse_m(clip.start + at, ALL, ALL))

        def solve(at: int) -> tuple[int, dict[int, np.ndarray | None]]:
            camera = self.intrinsics(clip.start + at)
            return int(clip.numbers[at]), {
                int(clip.numbers[other]): poses.relative_pose(features[at], features[other], camera)
                for other in clip.neighbours(at)
            }

        for first in range(0, len(places), _BLOCK):
            block = places[first : first + _BLOCK]
            needed = {
                *itertools.chain.from_iterable([at, *near] for at in block if (near := clip.neighbours(at)))
            }
            features = dict(zip(needed, threaded(find, needed), strict=True))
            known = self._recent | {clip.start + at: each for at, each in features.items()}
            self._recent = dict(list(known.items())[-_RECENT:])
            yield from threaded(solve, block)
