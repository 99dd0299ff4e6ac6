"""A clip's poses as Parquet: a row for each frame and neighbour, with [R | t] row by row, or null."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location
from dcae_storage.formats.trajectories import is_rigid
from dcae_storage.hashes import digest_of

FORMAT_VERSION = 1
_SCHEMA = pa.schema([("frame", pa.int64()), ("neighbour", pa.int64()), ("pose", pa.list_(pa.float64()))])

Poses = dict[int, dict[int, np.ndarray | None]]  # By the numbers of the frame and the neighbour


def write_poses(poses: Poses, path: Location) -> None:
    rows = [
        {"frame": frame, "neighbour": neighbour, "pose": None if pose is None else pose.flatten()}
        for frame, theirs in poses.items()
        for neighbour, pose in theirs.items()
    ]
    table = pa.Table.from_pylist(rows, _SCHEMA)
    header = {"format": "poses", "version": FORMAT_VERSION, "digest": digest_of(table)}
    with atomic_path(path) as scratch:
        pq.write_table(table.replace_schema_metadata({"dcae": json.dumps(header)}), scratch)


def read_poses(path: Location, pairs: set[tuple[int, int]]) -> Poses | None:
    """None if the file is damaged, or does not have just these pairs of a frame and its neighbour."""
    content = path.read_bytes()
    try:
        table = pq.ParquetFile(pa.py_buffer(content)).read()
        header, rows = json.loads(table.schema.metadata[b"dcae"]), table.select(_SCHEMA.names).to_pylist()
        matrices = np.reshape([row["pose"] for row in rows if row["pose"] is not None], (-1, 3, 4))
        # The first files had no digest. Damage to them shows in their pairs and their rotations.
        if header.get("digest") not in (None, digest_of(table)) or not is_rigid(matrices):
            return None
    except OSError, LookupError, TypeError, ValueError, AttributeError, pa.ArrowException:
        return None
    if {(row["frame"], row["neighbour"]) for row in rows} != pairs:
        return None
    poses: Poses = {}
    for row in rows:
        poses.setdefault(row["frame"], {})[row["neighbour"]] = row["pose"] and np.reshape(row["pose"], (3, 4))
    return poses
