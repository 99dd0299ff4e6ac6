"""Virtual KITTI 2 (Cabon et al., 2020): rendered drives with dense depth, from which a scan is drawn."""

import functools
import re
from collections.abc import Callable

import numpy as np

from dcae_storage import codec
from dcae_storage.bucket import Location
from dcae_storage.calibration import Calibration
from dcae_storage.cameras import Intrinsics, Size
from dcae_storage.errors import DataError
from dcae_storage.formats.text import lines_of, numbers_in, read_text
from dcae_storage.frame import Frame
from dcae_storage.layouts.base import Cures, Layout, Role
from dcae_storage.layouts.registry import register

_FILE = re.compile(
    r"/(?P<scene>Scene\d\d)/(?P<variation>[^/]+)/(?:(?P<table>intrinsic|extrinsic)\.txt"
    r"|frames/(?P<kind>depth|rgb)/Camera_(?P<camera>[01])/(?P=kind)_(?P<number>\d{5})\.(?:png|jpg))$"
)
_COLUMNS = {"intrinsic": 6, "extrinsic": 18}
_FOCAL_IN_WIDTHS = 725.0087 / 1242
# A Velodyne HDL-64E at the camera
_ELEVATIONS, _AZIMUTHS = np.radians(np.linspace(2, -24.8, 64)), np.radians(np.arange(-45, 45, 0.17))
_REACH_M = 120


@register
class VirtualKitti(Layout):
    """All variations of a scene show one street, so they are one drive, and count as its cameras."""

    name, title = "virtual-kitti", "Virtual KITTI 2"
    depth_scale, usual_far_m, farthest_m = 100.0, (4.0, 655.0), 655.0  # The sky is at 65535.
    synthetic = True
    cures = Cures(
        intrinsics="Unpack vkitti_2.0.3_textgt.tar.gz there.", image="Unpack vkitti_2.0.3_rgb.tar there."
    )

    def __init__(self, root: Location, paths: list[str]) -> None:
        super().__init__(root, paths)
        self._tables: dict[tuple[str, str, str], str] = {}

    @functools.cached_property
    def _rows_in(self) -> Callable[[str, int], dict[tuple[float | None, float], np.ndarray]]:
        return functools.cache(self._read_table)

    def find_frames(self) -> list[Frame]:
        files: dict[str, dict[tuple[str, str, int, int], str]] = {"depth": {}, "rgb": {}}
        for path in self.paths if any("Scene" in path for path in (str(self.root), *self.paths)) else []:
            if (match := self._match(path)) and match["table"]:
                self._tables[match["scene"], match["variation"], match["table"]] = path
            elif match:
                key = (match["scene"], match["variation"], int(match["camera"]), int(match["number"]))
                files[match["kind"]][key] = path
        variations, frames = sorted({key[1] for key in files["depth"]}), []
        for key, depth in files["depth"].items():
            scene, variation, camera, number = key
            camera += 2 * variations.index(variation)
            frames.append(Frame(depth, depth, files["rgb"].get(key), "", scene, camera, number))
        return frames

    def owns(self, path: str) -> bool:
        return "/frames/" in f"{self.root.as_posix()}/{path}"  # Segmentation and optical flow

    def calibration_of(self, frame: Frame, *, scan: bool) -> Calibration | None:
        row = self._row(frame, "intrinsic")
        return None if row is None else Calibration(Intrinsics(*row.tolist()), source="intrinsic.txt")

    def pose_of(self, frame: Frame) -> np.ndarray | None:
        row = self._row(frame, "extrinsic")  # From the world to the camera
        return None if row is None else np.linalg.pinv(row.reshape(4, 4))

    def _match(self, path: str) -> re.Match[str] | None:
        return _FILE.search(f"{self.root.as_posix()}/{path}")

    def _row(self, frame: Frame, table: str) -> np.ndarray | None:
        match = self._match(frame.sparse)
        path = match and self._tables.get((match["scene"], match["variation"], table))
        return self._rows_in(path, _COLUMNS[table]).get((frame.number, frame.camera % 2)) if path else None

    def _read_table(self, path: str, columns: int) -> dict[tuple[float | None, float], np.ndarray]:
        """By frame and camera. The first line names the columns."""
        file = self.file(path)
        rows = [numbers_in(line, str(file)) for line in lines_of(read_text(file, 10_000_000))[1:]]
        if any(len(row) != columns for row in rows):
            raise DataError(f"{file} must have {columns} numbers in each line. Unpack it again.")
        return {(row[0], row[1]): row[2:] for row in rows}

    @classmethod
    def read_size(cls, role: Role, path: Location, content: bytes, like: Size | None) -> Size | None:
        return codec.read_size(path, depth=role != "image", content=content)

    @classmethod
    def prepare(cls, role: Role, values: np.ndarray, scale: float) -> np.ndarray:
        """The input is the depth along 64 beams. Both it and the ground truth end where those do."""
        if role == "image":
            return values
        height, width = values.shape
        rows, columns, top = _beams(height, width)
        depth_m = np.where(values <= _REACH_M, values, np.float32(0))
        depth_m[:top] = 0
        if role == "truth":
            return depth_m
        sparse_m = np.zeros_like(depth_m)
        sparse_m[rows, columns] = depth_m[rows, columns]
        return sparse_m


@functools.cache
def _beams(height: int, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The pixels that the beams meet, and the highest row among them."""
    focal, (elevation, azimuth) = _FOCAL_IN_WIDTHS * width, np.meshgrid(_ELEVATIONS, _AZIMUTHS)
    rows = np.rint((height - 1) / 2 - focal * np.tan(elevation) / np.cos(azimuth)).astype(int)
    columns = np.rint((width - 1) / 2 + focal * np.tan(azimuth)).astype(int)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return rows[inside], columns[inside], int(rows[inside].min(initial=height))
