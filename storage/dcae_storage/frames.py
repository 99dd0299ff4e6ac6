"""The frames of one split, as arrays in metres."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dcae_storage.cache import Caching, open_plane
from dcae_storage.checks import spread
from dcae_storage.errors import DataError
from dcae_storage.manifest import INTRINSICS, Manifest
from dcae_storage.planes import ALL, FilePlane, PlaneName
from dcae_storage.work import SILENT, Progress


class Frames:
    """Reads the named planes and no others, so a label-free run cannot see ground truth.

    With "truth" among them, only frames that have it are listed. `among` is a mask of the split's rows to
    keep, and `limit` keeps that many of those, evenly spaced. `build_cache` caches the planes, but for the
    `uncached` ones; a pack that is already there serves either way.
    Frames that are `scored` must have points.
    """

    def __init__(
        self,
        manifest: Manifest,
        split: str,
        planes: Sequence[PlaneName],
        *,
        among: np.ndarray | None = None,
        limit: int | None = None,
        scored: bool = False,
        build_cache: Caching = False,
        uncached: Sequence[PlaneName] = (),
        progress: Progress = SILENT,
    ) -> None:
        rows = manifest.rows(split)
        present = rows["truth" if "truth" in planes else "sparse"].is_valid().to_numpy()
        listed = np.flatnonzero(present if among is None else present & among)
        self._positions = listed[spread(len(listed), limit)]
        self._rows = rows
        self._sizes = np.stack([rows["height"].to_numpy(), rows["width"].to_numpy()], axis=1)
        self._intrinsics = np.stack([rows[name].to_numpy() for name in INTRINSICS], axis=1)
        self.root, self.reader, self._scored = manifest.root, manifest.reader, scored
        self._planes = {
            name: open_plane(
                FilePlane(manifest, split, name),
                build=name not in uncached and build_cache,
                used=len(self),
                progress=progress,
            )
            for name in planes
        }

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def rows(self) -> pa.Table:
        """The manifest's, for the frames that are listed."""
        return self._rows.take(self._positions)

    def name(self, index: int) -> str:
        return self.reader.layout.frame_name(self._rows.slice(self._positions[index], 1).to_pylist()[0])

    def size(self, index: int) -> tuple[int, int]:
        height, width = self._sizes[self._positions[index]].tolist()
        return height, width

    def intrinsics(self, index: int) -> np.ndarray:
        """(fx, fy, cx, cy), NaN where the data has none."""
        return self._intrinsics[self._positions[index]]

    def sparse_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        sparse_m = self._read("sparse", index, rows, columns)
        if self._scored and rows == columns == ALL and not sparse_m.any():
            raise DataError(f"{self.name(index)} has no points, so it cannot be scored. Remove that frame.")
        return sparse_m

    def truth_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        return self._read("truth", index, rows, columns)

    def image(self, index: int, rows: slice, columns: slice) -> np.ndarray | None:
        """None if no image was asked for, or this frame has none."""
        name = next((name for name in self._planes if name in ("grey", "rgb")), None)
        taken = name and self._rows["image"][int(self._positions[index])].is_valid
        return self._read(name, index, rows, columns) if name and taken else None

    def _read(self, name: PlaneName, index: int, rows: slice, columns: slice) -> np.ndarray:
        return self._planes[name].read(int(self._positions[index]), rows, columns)
