"""What KITTI's data sets of Velodyne scans share. They are projected into the left colour camera."""

import re
from dataclasses import replace
from typing import ClassVar

from dcae_storage import splits
from dcae_storage.frame import Frame
from dcae_storage.layouts.base import Cures
from dcae_storage.layouts.folder import Folder


class KittiScans(Folder):
    pattern: ClassVar[re.Pattern[str]]  # How a scan's whole path ends. Its group `drive` is the recording.
    cures = Cures(
        intrinsics="Unpack the data set's calibration there.",
        image="Unpack the data set's colour images there, or for the auto-encoder set "
        "method.guidance.weight=0.",
    )

    def depth_files(self) -> list[str]:
        return [path for path in self.paths if path.endswith(".bin") and self._match(path)]

    def drive_of(self, sparse: str) -> str:
        match = self._match(sparse)
        return match.groupdict().get("drive", "") if match else ""

    def assign_splits(self, frames: list[Frame]) -> list[Frame]:
        if len({frame.drive for frame in frames}) == 1:
            return super().assign_splits(frames)
        frames = [replace(frame, number=int(frame.name.rpartition("/")[2])) for frame in frames]
        frames = splits.by_lists(self.root, self.paths, frames, self.remarks)
        return splits.completed(self.root, frames, whole_drives=True)

    def _match(self, path: str) -> re.Match[str] | None:
        return self.pattern.search(f"{self.root.as_posix()}/{path}")
