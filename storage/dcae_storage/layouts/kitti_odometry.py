"""KITTI odometry: numbered sequences, of which 00 to 10 have true poses."""

import re

import numpy as np

from dcae_storage.bucket import Location
from dcae_storage.frame import Frame
from dcae_storage.layouts.kitti_scans import KittiScans
from dcae_storage.layouts.registry import register


@register
class KittiOdometry(KittiScans):
    name, title = "kitti-odometry", "KITTI odometry"
    pattern = re.compile(r"/(?P<drive>sequences/\d\d)/velodyne/\d{6}\.bin$")

    def trajectory_of(self, folder: str) -> Location | None:
        sequence = self.file(folder or ".").parent
        official = sequence.parent.parent / "poses" / f"{sequence.name}.txt"
        return official if official.exists() else super().trajectory_of(folder)

    def pose_of(self, frame: Frame) -> np.ndarray | None:
        """The files have the poses of the left grey camera, which lies 6 cm from the colour one."""
        pose, calibration = super().pose_of(frame), self.calibration_of(frame, scan=True)
        if pose is None or not calibration:
            return None
        to_grey = np.eye(4)
        to_grey[:3, 3] = np.negative(calibration.offset_m)
        return pose @ to_grey
