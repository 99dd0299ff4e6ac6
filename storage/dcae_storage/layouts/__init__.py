"""How data sets lie on disk, one layout a file; and all that a layout of the user's own needs."""

from dcae_storage.calibration import Calibration
from dcae_storage.cameras import Intrinsics
from dcae_storage.formats.calibration import read_calibration
from dcae_storage.formats.clouds import Cloud
from dcae_storage.formats.trajectories import read_trajectory
from dcae_storage.frame import Frame
from dcae_storage.layouts.base import Layout
from dcae_storage.layouts.folder import Folder
from dcae_storage.layouts.kitti import Kitti
from dcae_storage.layouts.kitti_object import KittiObject
from dcae_storage.layouts.kitti_odometry import KittiOdometry
from dcae_storage.layouts.kitti_raw import KittiRaw
from dcae_storage.layouts.kitti_tracking import KittiTracking
from dcae_storage.layouts.nyu import Nyu
from dcae_storage.layouts.registry import LAYOUTS, layout_class, register
from dcae_storage.layouts.virtual_kitti import VirtualKitti
from dcae_storage.layouts.void import Void
from dcae_storage.tree import walk

__all__ = [
    "BUILT_IN",
    "LAYOUTS",
    "Calibration",
    "Cloud",
    "Folder",
    "Frame",
    "Intrinsics",
    "Layout",
    "layout_class",
    "read_calibration",
    "read_trajectory",
    "register",
    "walk",
]

# In the order in which a folder is offered to them
BUILT_IN = tuple(
    layout.name
    for layout in (
        Kitti,
        Void,
        VirtualKitti,
        Nyu,
        KittiRaw,
        KittiOdometry,
        KittiTracking,
        KittiObject,
        Folder,
    )
)
