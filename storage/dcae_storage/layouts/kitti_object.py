"""KITTI object detection: single frames, each with its own calibration."""

import re

from dcae_storage.layouts.kitti_scans import KittiScans
from dcae_storage.layouts.registry import register


@register
class KittiObject(KittiScans):
    name, title = "kitti-object", "KITTI object"
    pattern = re.compile(r"/(?:training|testing)/velodyne/\d{6}\.bin$")
    has_sequences = False
