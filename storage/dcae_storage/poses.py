"""A clip's poses as Parquet: a row for each frame and neighbour, with [R | t] row by row, or null."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location

FORMAT_VERSION = 1
_SCHEMA = pa.schema(
    [("frame", pa.int64()), ("neighbour", pa.int64()), ("pose", pa.list_(pa.float64()))],
    {"dcae": json.dumps({"format": "poses", "version": FORMAT_VERSION})},
)

Poses = dict[int, dict[int, np.ndarray | None]]  # By the numbers of the frame and the neighbour


def write_poses(poses: Poses, path: Location) -> None:
    rows = [
        {"frame": frame, "neighbour": neighbour, "pose": None if pose is None else pose.flatten()}
        for frame, theirs in poses.items()
        for neighbour, pose in theirs.items()
    ]
    with atomic_path(path) as scratch:
        pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), scratch)


def read_poses(path: Location) -> Poses | None:
    """None for a file that is missing or damaged, since poses can be estimated again."""
    try:
        rows = pq.ParquetFile(pa.py_buffer(path.read_bytes())).read().select(_SCHEMA.names).to_pylist()
    except (OSError, KeyError, pa.ArrowException):
        return None
    poses: Poses = {}
    for row in rows:
        poses.setdefault(row["frame"], {})[row["neighbour"]] = row["pose"] and np.reshape(row["pose"], (3, 4))
    return poses
