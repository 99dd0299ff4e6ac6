"""Scoring without labels: the scans of nearby frames, moved into a frame's camera, serve as its truth.

The input stays whole, and the points lie between its scan lines, where ground truth does. Finding the poses
takes far longer than scoring, so the driver merges once, and workers read the file.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dcae_core.data import merging
from dcae_core.data.source import ALL, FrameSource
from dcae_core.data.views import View
from dcae_platform.data.kept_targets import MERGING_CODE
from dcae_platform.data.motion import Posed
from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location
from dcae_storage.checks import spread
from dcae_storage.frames import Frames
from dcae_storage.hashes import content_hash
from dcae_storage.locations import cache_folder
from dcae_storage.manifest import Manifest
from dcae_storage.work import Progress

FORMAT_VERSION = 1
MOST_FRAMES, _SCANS, _FEWEST_SCANS, _PROBED = 100, 6, 2, 6
_SCHEMA = pa.schema(
    [("row", pa.int64()), ("pixels", pa.list_(pa.int32())), ("depth_m", pa.list_(pa.float32()))]
)
_CODE = content_hash(MERGING_CODE.encode() + Path(__file__).read_bytes())


def merge(manifest: Manifest, split: str, among: np.ndarray, progress: Progress) -> Path | None:
    """The file of the merged truth of some of these frames. None unless they are of a moving camera."""
    rows = manifest.rows(split).filter(among)
    lacking = rows["image"].null_count or rows["fx"].null_count or len(rows["misfit"].drop_null())
    if lacking or not manifest.reader.layout.has_sequences:
        return None
    key = content_hash(
        f"{manifest.digest} {manifest.poses_digest} {split} {_CODE}".encode() + among.tobytes()
    )
    path = cache_folder() / "merged" / f"{key}.v{FORMAT_VERSION}.parquet"
    try:
        table = _read(path)
    except OSError, pa.ArrowException:
        table = _merged(
            Frames(manifest, split, ["sparse", "rgb"], among=among), np.flatnonzero(among), progress
        )
        with atomic_path(path) as scratch:
            pq.write_table(table, scratch, compression="zstd", use_dictionary=False, write_page_checksum=True)
    return path if len(table) else None


def merged_rows(path: Location) -> np.ndarray:
    """The places in their split of the frames that the file has."""
    return _read(path, ["row"])["row"].to_numpy()


class MergedTruth(View):
    def __init__(self, frames: FrameSource, path: Location) -> None:
        """`frames` are those of the file, or as many of them as `spread` keeps."""
        super().__init__(frames)
        table = _read(path)
        self.sparse_m, self._table = frames.sparse_m, table.take(spread(len(table), len(frames)))

    def truth_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        truth_m = np.zeros(self.size(index), np.float32)
        pixels, depth_m = (self._table[name][index].values.to_numpy() for name in ("pixels", "depth_m"))
        truth_m.flat[pixels] = depth_m
        return truth_m[rows, columns]


def _read(path: Location, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.py_buffer(path.read_bytes()), page_checksum_verification=True).read(columns)


def _merged(frames: Frames, places: np.ndarray, progress: Progress) -> pa.Table:
    posed, found = Posed(frames, None), []

    def has_neighbours(index: int) -> bool:
        return len(merging.nearby_poses(posed, index, _SCANS)) >= _FEWEST_SCANS

    chosen = spread(len(frames), MOST_FRAMES)
    if np.mean([has_neighbours(index) for index in chosen[spread(len(chosen), _PROBED)].tolist()]) >= 0.5:
        posed.check_supplied()
        for index in filter(
            has_neighbours, progress.track(chosen.tolist(), len(chosen), "Merging scans to score on")
        ):
            truth_m = merging.merged_m(posed, index, _SCANS, drop_disagreeing=True, drop_see_through=True)
            # Not on the input's own points, where copying them would score well
            if len(pixels := np.flatnonzero(truth_m * (frames.sparse_m(index, ALL, ALL) == 0))):
                found.append({"row": places[index], "pixels": pixels, "depth_m": truth_m.take(pixels)})
    return pa.Table.from_pylist(found, _SCHEMA)
