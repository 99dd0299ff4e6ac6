"""NYU Depth v2: the h5 files of Sparse-to-Dense, or pairs of an image and a 16-bit depth PNG.

For depth completion, a frame is halved and cropped to 228x304, with 500 of its pixels as the input.
"""

import io
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import h5py
import numpy as np
from PIL import Image

from dcae_storage import codec, names
from dcae_storage.bucket import Location
from dcae_storage.calibration import Calibration
from dcae_storage.cameras import Intrinsics, Size
from dcae_storage.errors import DataError, first_few
from dcae_storage.frame import Frame
from dcae_storage.layouts.base import Cures, Layout, Role
from dcae_storage.layouts.registry import register

POINTS = 500
STORED_SIZE, SIZE = (480, 640), (228, 304)
_STORED_CAMERA = Calibration(Intrinsics(518.858, 519.470, 325.582, 253.736), size=STORED_SIZE)
_CAMERA = Calibration(Intrinsics(259.429, 259.735, 154.791, 120.868), size=SIZE)
_CROP = (slice(6, -6), slice(8, -8))
_NAMES = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in (
        ("both", r"(\d{1,12})\.h5"),
        ("depth", r"(\d{1,12})_depth\.png"),
        ("depth", r"(?:sync_)?depth_(\d{1,12})\.png"),
        ("image", r"(\d{1,12})_(?:colors|rgb)\.(?:png|jpe?g)"),
        ("image", r"rgb_(\d{1,12})\.(?:png|jpe?g)"),
    )
]
# The h5 download calls the official test set `val`.
_SPLITS = dict.fromkeys(["train", "nyu2_train", "sync"], "train") | dict.fromkeys(
    ["val", "test", "nyu2_test"], "test"
)
_ROLE_FOLDERS = ("rgb", "depth", "depths", "image", "images")
_PROBED = 3


@register
class Nyu(Layout):
    name, title = "nyu", "NYUv2"
    depth_scale, usual_far_m, farthest_m = 1000.0, (1.5, 10.5), 10.5  # The Kinect reaches 10 m.
    indoor, has_sequences, has_scan_lines = True, False, False
    scored_splits, scored_as = ("test",), "228x304 crops"
    official_frames: ClassVar[Mapping[str, int]] = {"train": 47_584, "test": 654}
    stand_in = "rooms"
    cures = Cures(
        train="Put them in a folder named train.",
        scored="Put the test frames in a folder named test.",
        image="Download those frames from NYUv2.",
    )

    def find_frames(self) -> list[Frame]:
        found = [
            (kind, path, int(match[1]))
            for path in self.paths
            for kind, pattern in _NAMES
            if (match := pattern.fullmatch(path.rpartition("/")[2]))
        ]
        if not self._is_nyu([path for kind, path, _ in found if kind != "image"], len(found)):
            return []
        files: dict[str, dict[tuple[str, str, int], str]] = {"depth": {}, "image": {}}
        for kind, path, number in found:
            key = (*_place(f"{self.root.name}/{path}".split("/")[:-1]), number)
            for role in files if kind == "both" else [kind]:
                if (other := files[role].setdefault(key, path)) != path:
                    raise DataError(
                        f"{self.file(other)} and {self.file(path)} are the same frame. Remove one."
                    )
        if orphans := [path for key, path in files["image"].items() if key not in files["depth"]]:
            self.remarks.append(f"Images without a depth map are left out: {first_few(orphans)}.")
        return [
            Frame(depth, depth, files["image"].get(key), *key[:2], number=key[2])
            for key, depth in sorted(files["depth"].items())
        ]

    def _is_nyu(self, depths: list[str], count: int) -> bool:
        """Names such as depth_0.png are anyone's, so the files must also be the Kinect's dense maps."""
        folders = {folder for path in self.paths for folder in path.split("/")[:-1]} if depths else set()
        if any(names.folder_role(folder) == "sparse" for folder in folders):
            return False
        if count == 1 and depths and not re.search(r"sync_depth_|\.h5$", depths[0], re.IGNORECASE):
            return False
        for path in map(self.file, depths[:: -(-len(depths) // _PROBED) or 1]):
            with suppress(DataError):
                if _is_h5(path):
                    return True
                codes = codec.read_codes(path)
                if codes.shape == STORED_SIZE and np.count_nonzero(codes) > codes.size / 4:
                    return True
        return False

    def assign_splits(self, frames: list[Frame]) -> list[Frame]:
        return frames

    def calibration_of(self, frame: Frame, *, scan: bool) -> Calibration:
        return _STORED_CAMERA

    def calibration_as_prepared(self, calibration: Calibration) -> Calibration:
        return _CAMERA

    @classmethod
    def read_size(cls, role: Role, path: Location, content: bytes, like: Size | None) -> Size:
        if _is_h5(path):
            with _opened(path, content):
                return SIZE
        height, width = codec.read_size(path, depth=role != "image", content=content)
        if (height, width) != STORED_SIZE:
            raise DataError(
                f"{path} is {width}x{height}, and NYUv2's frames are 640x480. Use them uncropped."
            )
        return SIZE

    @classmethod
    def read_depth(cls, path: Location, content: bytes) -> np.ndarray:
        if not _is_h5(path):
            return codec.read_codes(path, content)
        with _opened(path, content) as file:  # To the millimetre, as the PNGs are
            return np.rint(file["depth"][()].astype(np.float64) * 1000).astype(np.float32) / np.float32(1000)

    @classmethod
    def read_image(cls, path: Location, content: bytes, mode: codec.Mode, like: Size | None) -> np.ndarray:
        if not _is_h5(path):
            pixels = codec.read_image(path, "RGB", content)
        else:
            with _opened(path, content) as file:
                pixels = file["rgb"][()].transpose(1, 2, 0)
        image = Image.fromarray(pixels)
        return np.atleast_3d(np.asarray((image.reduce(2) if like == SIZE else image).convert(mode)))

    @classmethod
    def prepare(cls, role: Role, values: np.ndarray, scale: float) -> np.ndarray:
        """Each depth is one stored pixel's, since a mean would invent depths at edges.

        The depth map itself seeds its input. So every model is tested on the same points, and no amount of
        training reveals more of a frame.
        """
        if role == "image":
            return values[_CROP]  # It was halved as it was read, before it lost its colours.
        depth_m = np.ascontiguousarray(values[1::2, 1::2][_CROP])
        if role == "truth":
            return depth_m
        valid, seed = np.flatnonzero(depth_m), zlib.crc32(codec.to_codes(depth_m, scale).tobytes())
        kept = np.random.default_rng(seed).choice(valid, min(POINTS, len(valid)), replace=False)
        sparse_m = np.zeros_like(depth_m)
        sparse_m.flat[kept] = depth_m.flat[kept]
        return sparse_m

    @classmethod
    def frame_name(cls, row: Mapping[str, Any]) -> str:
        return f"{row['drive']}/{row['frame']:05d}"


def _place(folders: list[str]) -> tuple[str, str]:
    """The split, from the innermost folder that names one, or else `test`; and the scene."""
    at = max((at for at, folder in enumerate(folders) if folder.lower() in _SPLITS), default=0)
    split = _SPLITS.get(folders[at].lower(), "test")
    # Some downloads name scenes by their kind, such as `bathroom`, and have that name in both splits.
    return split, "/".join(
        [split, *(name for name in folders[at + 1 :] if name.lower() not in _ROLE_FOLDERS)]
    )


def _is_h5(path: Location) -> bool:
    return path.suffix.lower() == ".h5"


@contextmanager
def _opened(path: Location, content: bytes) -> Iterator[Any]:
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            rgb, depth = file["rgb"], file["depth"]
            found = (rgb.shape, rgb.dtype, depth.shape, depth.dtype.kind)
            if found != ((3, *STORED_SIZE), np.uint8, STORED_SIZE, "f"):
                raise DataError(
                    f"{path} holds rgb as {rgb.dtype} {rgb.shape} and depth as {depth.dtype} {depth.shape}. "
                    "They must be uint8 (3, 480, 640) and float metres (480, 640)."
                )
            yield file
    except (OSError, KeyError, AttributeError) as error:
        raise DataError(
            f"{path} is not a whole h5 file with the keys rgb and depth. Unpack it again."
        ) from error
