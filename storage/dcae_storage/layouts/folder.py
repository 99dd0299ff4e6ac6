"""A user's own frames in a plain folder, where files go together by name."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dcae_storage import codec, names, splits
from dcae_storage.bucket import Location
from dcae_storage.calibration import Calibration
from dcae_storage.companions import Companions
from dcae_storage.errors import DataError, first_few
from dcae_storage.formats import clouds, depth_maps
from dcae_storage.formats.calibration import LEFT_CAMERA, camera_number, read_calibration
from dcae_storage.formats.trajectories import read_trajectory
from dcae_storage.frame import Frame, name_of
from dcae_storage.layouts.base import Cures, Layout
from dcae_storage.layouts.registry import register
from dcae_storage.tree import natural, relative


@register
class Folder(Layout):
    name = "folder"
    cures = Cures(
        train="It needs two frames or more, of which some are not named as val or test.",
        truth="Put it in a folder named truth, for more frames than are scored; or set data.target=points "
        "and data.hidden_share=0.2.",
        intrinsics="Put the camera matrix in intrinsics.txt there.",
        image="Put them in a folder named image, or for the auto-encoder set method.guidance.weight=0.",
    )

    @functools.cached_property
    def companions(self) -> Companions:
        return Companions(self.root)

    @functools.cached_property
    def _read_calibration(self) -> Callable[..., Calibration]:
        return functools.cache(read_calibration)  # One often serves every frame.

    @functools.cached_property
    def _poses_in(self) -> Callable[[str], dict[str, np.ndarray]]:
        return functools.cache(self._find_poses)

    def depth_files(self) -> list[str]:
        """Those that may be inputs. If some are in a folder such as `sparse`, only those."""
        roles = functools.cache(lambda folder: set(map(names.folder_role, folder.split("/"))))
        paths = [path for path in self.paths if path.lower().endswith(depth_maps.SUFFIXES)]
        inputs = [path for path in paths if "sparse" in roles(path.rpartition("/")[0])]
        if inputs:
            return [path for path in inputs if not roles(path.rpartition("/")[0]) & {"truth"}] or inputs
        loose = [path for path in paths if not roles(path.rpartition("/")[0]) & {"image", "truth"}]
        return [path for path in loose if "other" not in roles(path.rpartition("/")[0])] or loose

    def find_frames(self) -> list[Frame]:
        return [self.frame_of(path) for path in self._input_files]

    @functools.cached_property
    def _input_files(self) -> list[str]:
        """The depth files, less the images, ground truth and masks among them; in natural order."""
        named: dict[str, list[str]] = defaultdict(list)
        for path in self.depth_files():
            named[name_of(path)].append(path)
        roles = {name: names.file_role(posixpath.basename(name)) for name in named}
        kept = [name for name, role in roles.items() if role not in ("truth", "other")] or list(named)
        # What depth.png is beside sparse_depth.png, its name does not say; but it is not the input.
        marked = {_frame_of(name) for name in kept if roles[name] == "sparse"}
        unclear = {name for name in kept if marked and not roles[name] and _frame_of(name) in marked}
        unclear = {name for name in unclear if not named[name][0].lower().endswith(clouds.SUFFIXES)}
        frames = {_frame_of(name) for name in kept} if len(kept) < len(named) else set()
        lone = {name for name in named.keys() - kept if _frame_of(name) not in frames}
        if maps := [
            path for name in sorted(unclear | lone) for path in named[name] if not self._is_image(path)
        ]:
            self.remarks.append(
                f"By their names, these are no inputs, and no input's ground truth: {first_few(maps)}. "
                "To use them, rename them; ground truth has its input's name and the word gt."
            )
        inputs = []
        for name in sorted((name for name in kept if name not in unclear), key=natural):
            files = named[name]
            if len(files) > 1 or (roles[name] == "image" and len(kept) > 1):
                files = [path for path in files if not self._is_image(path)]
            if len(files) > 1:
                first, second = map(self.file, files[:2])
                raise DataError(f"{first} and {second} are the same frame. Keep one of them.")
            inputs += files
        return inputs

    def _is_image(self, path: str) -> bool:
        return path.lower().endswith(".png") and codec.is_picture(self.file(path))

    def frame_of(self, sparse: str) -> Frame:
        file = self.file(sparse)
        truth, image = (
            relative(self.root, found) if found else None
            for found in (self.companions.truth(file), self.companions.image(file))
        )
        folders = sparse.split("/")[:-1]
        split = next(filter(None, map(names.split_named, reversed(folders))), "")
        return Frame(sparse, truth, image, split, self.drive_of(sparse))

    def drive_of(self, sparse: str) -> str:
        return posixpath.dirname(name_of(sparse))

    def assign_splits(self, frames: list[Frame]) -> list[Frame]:
        """Names say little of scenes, so the frames are cut into blocks, in the order of their moments."""
        frames = splits.by_lists(self.root, self.paths, frames, self.remarks)
        parted = names.moments([frame.name for frame in frames])
        numbers, cameras = (
            {part: at for at, part in enumerate(sorted(dict.fromkeys(parts), key=natural))}
            for parts in zip(*parted, strict=True)
        )
        frames = [
            replace(frame, drive=posixpath.dirname(moment), number=numbers[moment], camera=cameras[camera])
            for frame, (moment, camera) in zip(frames, parted, strict=True)
        ]
        return splits.completed(self.root, frames, whole_drives=False)

    def calibration_of(self, frame: Frame, *, scan: bool) -> Calibration | None:
        sparse, image = self.file(frame.sparse), self.file(frame.image) if frame.image else None
        files = self.companions.calibration(sparse, image, scan=scan)
        return self.read_calibration(files, image or sparse)

    def read_calibration(self, files: tuple[Location, ...], seen_in: Location) -> Calibration | None:
        """Of the camera that the path `seen_in` names, if the files have several."""
        camera = camera_number(seen_in)
        return (
            self._read_calibration(*files, camera=LEFT_CAMERA if camera is None else camera)
            if files
            else None
        )

    def pose_of(self, frame: Frame) -> np.ndarray | None:
        if own := self.companions.own_pose(self.file(frame.sparse)):
            return read_trajectory(own)[0]
        return self._poses_in(posixpath.dirname(frame.sparse)).get(frame.sparse)

    def trajectory_of(self, folder: str) -> Location | None:
        return self.companions.trajectory(self.file(folder or "."))

    @functools.cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._input_files:
            found[posixpath.dirname(path)].append(path)
        return found

    def _find_poses(self, folder: str) -> dict[str, np.ndarray]:
        """A line for each frame in turn; or, where frames are missing, the line that its name numbers."""
        if not (file := self.trajectory_of(folder)):
            return {}
        poses, paths = read_trajectory(file), self._by_folder[folder]
        if len(poses) == len(paths):
            return dict(zip(paths, poses, strict=True))
        stems = [posixpath.basename(name_of(path)) for path in paths]
        if all(stem.isdecimal() and int(stem) < len(poses) for stem in stems):
            return {path: poses[int(stem)] for path, stem in zip(paths, stems, strict=True)}
        self.remarks.append(
            f"{file} has {len(poses):,} poses for {len(paths):,} frames, so it is not used, and poses are "
            "estimated. Give it a line for each frame."
        )
        return {}


def _frame_of(name: str) -> tuple[str, str]:
    folder, _, stem = name.rpartition("/")
    return folder, names.frame_key(stem)
