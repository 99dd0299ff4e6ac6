"""KITTI raw's drives, with their scans and without the depth benchmark's maps."""

import re

from dcae_storage.layouts.kitti_scans import KittiScans
from dcae_storage.layouts.registry import register


@register
class KittiRaw(KittiScans):
    name, title = "kitti-raw", "KITTI raw"
    pattern = re.compile(r"/(?P<drive>\d{4}_\d\d_\d\d_drive_\d{4}_sync)/velodyne_points/data/\d{10}\.bin$")
