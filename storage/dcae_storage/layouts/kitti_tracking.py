"""KITTI tracking: a folder of scans, a folder of images and one calibration for each sequence."""

import re

from dcae_storage.layouts.kitti_scans import KittiScans
from dcae_storage.layouts.registry import register


@register
class KittiTracking(KittiScans):
    name, title = "kitti-tracking", "KITTI tracking"
    pattern = re.compile(r"/(?P<drive>(?:training|testing)/velodyne/\d{4})/\d{6}\.bin$")
