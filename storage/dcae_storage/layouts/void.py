"""VOID (Wong et al., 2020): indoor and outdoor sequences, with the few points of visual odometry."""

import re
from dataclasses import replace

from dcae_storage import splits
from dcae_storage.errors import DataError, first_few
from dcae_storage.frame import Frame
from dcae_storage.layouts.folder import Folder
from dcae_storage.layouts.registry import register

_INPUT = re.compile(r"(?P<folder>(?:.*/)?)sparse_depth/(?P<stem>\d+\.\d+)\.png")
_LIST = re.compile(r"(?:.*/)?(?P<split>train|test)_image\.txt")
_DENSITY = re.compile(r"void_\d+")


@register
class Void(Folder):
    """SEQUENCE/{sparse_depth, ground_truth, validity_map, image, absolute_pose}/TIME.*, and its K.txt."""

    name, title = "void", "VOID"
    usual_far_m, farthest_m = (0.5, 10.0), 60.0
    indoor, has_scan_lines = True, False

    def depth_files(self) -> list[str]:
        inputs = [
            match for path in self.paths if "sparse_depth/" in path and (match := _INPUT.fullmatch(path))
        ]
        paths = set(self.paths) if inputs else set()
        masked = any(f"{match['folder']}validity_map/{match['stem']}.png" in paths for match in inputs)
        return [match[0] for match in inputs] if masked else []

    def drive_of(self, sparse: str) -> str:
        return self.file(sparse).parent.parent.name

    def assign_splits(self, frames: list[Frame]) -> list[Frame]:
        densities = sorted({name for frame in frames for name in _DENSITY.findall(frame.sparse)})
        if len(densities) > 1:
            raise DataError(
                f"{self.root} has the same frames at several densities: {first_few(densities)}. "
                "Give the folder of one."
            )
        lists = {path: match["split"] for path in self.paths if (match := _LIST.fullmatch(path))}
        # The training list leaves out some frames of its sequences, and those are not for scoring.
        frames = splits.listed(self.root, lists, splits.numbered(frames), self.remarks)
        if len(lists) > 1:
            frames = [replace(frame, split=frame.split or splits.UNLISTED) for frame in frames]
        frames = splits.by_lists(self.root, self.paths, frames, self.remarks)
        return splits.completed(self.root, frames, whole_drives=True)
