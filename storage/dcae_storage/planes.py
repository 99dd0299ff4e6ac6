"""A plane is one kind of map (LiDAR, ground truth, grey or colour image) over the frames of a split."""

from typing import Literal, Protocol

import numpy as np

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError
from dcae_storage.hashes import content_hash, digest_of
from dcae_storage.layouts.base import Role
from dcae_storage.manifest import Manifest, Row, scan_columns, view_of
from dcae_storage.reader import Reader

PlaneName = Literal["sparse", "truth", "grey", "rgb"]
ROLE_OF: dict[PlaneName, Role] = {"sparse": "sparse", "truth": "truth", "grey": "image", "rgb": "image"}
CHANNELS: dict[PlaneName, int] = {"grey": 1, "rgb": 3}
ALL = slice(None)


class Plane(Protocol):
    def read(self, index: int, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        """A part of a frame: float32 (h, w) metres for depth, uint8 (h, w, C) for an image."""
        ...


def decode(reader: Reader, name: PlaneName, path: Location, content: bytes, row: Row) -> np.ndarray:
    """A whole frame of a plane, from its file and its row of the manifest."""
    role = ROLE_OF[name]
    if role == "image":
        size = row["height"], row["width"]
        return reader.prepared(
            role, reader.layout.read_image(path, content, "L" if name == "grey" else "RGB", size)
        )
    return reader.prepared(role, reader.metres(role, path, reader.values(path, content), view_of(row)))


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
        self.digest = digest_of(content, name, manifest.reader.digest)
        self._reader, self._paths, self._hashes = manifest.reader, rows[role], rows[f"{role}_hash"]

    def __len__(self) -> int:
        return len(self.heights)

    def read(self, index: int, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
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
        row = {"height": int(self.heights[index]), "width": int(self.widths[index])}
        row |= self._views.slice(index, 1).to_pylist()[0] if self._views.num_columns else {}
        return decode(self._reader, self.name, path, content, row)[rows, columns]
