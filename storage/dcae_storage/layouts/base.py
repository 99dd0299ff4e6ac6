"""What every layout provides. The defaults suit 16-bit PNGs, NumPy arrays and point clouds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from dcae_storage import codec, splits
from dcae_storage.bucket import Location
from dcae_storage.calibration import Calibration
from dcae_storage.cameras import Size
from dcae_storage.formats import clouds, depth_maps
from dcae_storage.formats.clouds import Cloud
from dcae_storage.frame import Frame
from dcae_storage.tree import below

Role = Literal["sparse", "truth", "image"]


@dataclass(frozen=True)
class Cures:
    """What a user is told to do when a run lacks something."""

    train: str = "It needs two frames or more, since some are kept for scoring."
    truth: str = "Add it, or set data.target=points and data.hidden_share=0.2."
    scored: str = "Add ground truth, or score another --split."
    intrinsics: str = "Add the camera's calibration."
    image: str = "Add them, or for the auto-encoder set method.guidance.weight=0."


class Layout:
    """All that is particular to a data set.

    An instance finds the frames in a folder, and only indexing makes one. The class methods turn a file's
    bytes into arrays, for every command and on every worker.
    """

    name: ClassVar[str]  # For --layout and the manifest
    title: ClassVar[str] = "own"  # For tables

    depth_scale: ClassVar[float] = codec.KITTI_SCALE  # The code of one metre
    invalid_codes: ClassVar[tuple[float, ...]] = (codec.LARGEST_CODE,)  # No depth, as 0 is none
    # The usual limits of the depth that a tenth of a frame's points exceed, and the limit of the possible
    usual_far_m: ClassVar[tuple[float, float]] = (0.3, 90)
    farthest_m: ClassVar[float] = 1000
    indoor: ClassVar[bool] = False  # Scores are then shown in metres, with REL and δ.
    synthetic: ClassVar[bool] = False
    has_sequences: ClassVar[bool] = True  # Whether frames with near numbers can be near in time
    has_scan_lines: ClassVar[bool] = True

    scored_splits: ClassVar[tuple[str, ...]] = ("val", "test")  # The first that can be scored is.
    scored_as: ClassVar[str] = "whole frames"
    # The size of each split of a benchmark. Such data is scored on its ground truth only.
    official_frames: ClassVar[Mapping[str, int]] = {}
    stand_in: ClassVar[Literal["streets", "rooms"] | None] = None  # The built-in scenes that are like it
    cures: ClassVar[Cures] = Cures()

    def __init__(self, root: Location, paths: list[str]) -> None:
        self.root, self.paths = root, paths  # All files at any depth, as relative POSIX paths
        self.remarks: list[str] = []

    def file(self, path: str) -> Location:
        return below(self.root, path)

    def find_frames(self) -> list[Frame]:
        """Empty if the folder is not of this layout."""
        raise NotImplementedError

    def owns(self, path: str) -> bool:
        """Whether a depth file that is in no frame is nevertheless a part of this data set."""
        return False

    def calibration_of(self, frame: Frame, *, scan: bool) -> Calibration | None:
        return None

    def pose_of(self, frame: Frame) -> np.ndarray | None:
        """3x4 or 4x4, from the camera's axes to the world of the frame's drive. None to estimate it."""
        return None

    def assign_splits(self, frames: list[Frame]) -> list[Frame]:
        """In the manifest's order. Frames keep their splits, unless lists of names give others."""
        frames = splits.by_lists(self.root, self.paths, splits.numbered(frames), self.remarks)
        return splits.completed(self.root, frames, whole_drives=True)

    def calibration_as_prepared(self, calibration: Calibration) -> Calibration:
        """The camera of the frames that `prepare` gives."""
        return calibration

    @classmethod
    def explain_sizes(cls, drive: str, size: Size) -> str:
        """The cure for an image or a ground truth of another size than its input."""
        return "The files of one frame must have one size."

    @classmethod
    def read_size(cls, role: Role, path: Location, content: bytes, like: Size | None) -> Size | None:
        """The size that a file has once it is read and prepared; None for a scan. Quick where it can be."""
        if not cls._overrides("read_depth", "read_image", "prepare"):
            if path.suffix.lower() in clouds.SUFFIXES:
                return None
            if path.suffix.lower() != ".npy":
                return codec.read_size(path, depth=role != "image", content=content, like=like)
        if role == "image":
            values = cls.read_image(path, content, "RGB", like)
        elif isinstance(depth := cls.read_depth(path, content), Cloud):
            return None
        else:
            values = depth_maps.as_map(depth, str(path))
            if cls._overrides("prepare"):
                values = depth_maps.to_metres(values, cls.depth_scale, cls.invalid_codes)
        height, width = cls.prepare(role, values, cls.depth_scale).shape[:2]
        return height, width

    @classmethod
    def _overrides(cls, *methods: str) -> bool:
        return not all(
            vars(each).keys().isdisjoint(methods) for each in cls.__mro__[: cls.__mro__.index(Layout)]
        )

    @classmethod
    def read_depth(cls, path: Location, content: bytes) -> np.ndarray | Cloud:
        """An input or a ground truth: (H, W) whole codes or float metres, or a scan's points."""
        return depth_maps.read_values(path, content)

    @classmethod
    def read_image(cls, path: Location, content: bytes, mode: codec.Mode, like: Size | None) -> np.ndarray:
        """uint8 (H, W, C). `like` is the size of the frame's depth."""
        return codec.read_image(path, mode, content, like)

    @classmethod
    def prepare(cls, role: Role, values: np.ndarray, scale: float) -> np.ndarray:
        """The data set's protocol, such as drawing an input from dense depth. Depth is float32 metres."""
        return values

    @classmethod
    def frame_name(cls, row: Mapping[str, Any]) -> str:
        """Of a manifest's row. It also seeds which points are held out."""
        return row["sparse"]
