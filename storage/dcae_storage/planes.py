"""A plane is one kind of map (LiDAR, ground truth, grey or colour image) over the frames of a split."""

from typing import Literal, Protocol

import numpy as np

from dcae_storage import codec, depths, nyu_protocol
from dcae_storage.bucket import Location
from dcae_storage.errors import DataError
from dcae_storage.manifest import Layout, Manifest, content_hash, digest_of, scan_columns, view_of
from dcae_storage.scans import View

PlaneName = Literal["sparse", "truth", "grey", "rgb"]
ROLE_OF: dict[PlaneName, str] = {"sparse": "sparse", "truth": "truth", "grey": "image", "rgb": "image"}
CHANNELS: dict[PlaneName, int] = {"grey": 1, "rgb": 3}


class Plane(Protocol):
    def read(self, index: int, rows: slice) -> np.ndarray:
        """Rows of a frame: uint16 (h, W) codes for depth, uint8 (h, W, C) for an image."""
        ...


def decode(
    layout: Layout,
    scale: float,
    name: PlaneName,
    path: Location,
    content: bytes | None = None,
    view: View | None = None,
) -> np.ndarray:
    """A whole frame of a plane, from its file."""
    if name in CHANNELS:
        read_image = nyu_protocol.read_image if layout == "nyu" else codec.read_image
        return read_image(path, "L" if name == "grey" else "RGB", content)
    if layout != "nyu":
        if path.suffix.lower() == ".png":
            return codec.read_codes(path, content)
        return codec.to_codes(depths.read_m(path, scale, view if name == "sparse" else None, content), scale)
    codes = nyu_protocol.read_codes(path, content, scale)
    return nyu_protocol.sampled(codes) if name == "sparse" else codes


class FilePlane:
    """Decodes the user's files on every read."""

    def __init__(self, manifest: Manifest, split: str, name: PlaneName) -> None:
        rows, role = manifest.rows(split), ROLE_OF[name]
        self.root, self.split, self.name = manifest.root, split, name
        self.heights: np.ndarray = rows["height"].to_numpy()
        self.widths: np.ndarray = rows["width"].to_numpy()
        self.present: np.ndarray = rows[role].is_valid().to_numpy()
        self._views = rows.select(scan_columns(rows) if name == "sparse" else [])
        content = rows.select([f"{role}_hash", *self._views.column_names])
        self.digest = digest_of(content, name, manifest.layout, manifest.depth_scale)
        self._layout, self._scale = manifest.layout, manifest.depth_scale
        self._paths, self._hashes = rows[role], rows[f"{role}_hash"]

    def __len__(self) -> int:
        return len(self.heights)

    def read(self, index: int, rows: slice = slice(None)) -> np.ndarray:
        path = self.root / self._paths[index].as_py()
        try:
            content = path.read_bytes()
        except OSError as error:
            raise DataError(
                f"Cannot read {path} ({error.strerror}). Every node must see the data."
            ) from error
        # Otherwise a result would be filed under the digest of data that it never saw.
        if content_hash(content) != self._hashes[index].as_py():
            raise DataError(f"{path} has changed since it was indexed. Run the command again.")
        view = view_of(self._views.slice(index, 1).to_pylist()[0]) if self._views.num_columns else None
        return decode(self._layout, self._scale, self.name, path, content, view)[rows]
