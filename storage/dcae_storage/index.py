"""From a folder or a stored manifest to a manifest that matches the files as they are now."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dcae_storage import codec, depths, nyu_protocol
from dcae_storage.bucket import BucketPath, Location, location
from dcae_storage.errors import DataError
from dcae_storage.layouts import FoundFrame, folder, kitti, nyu
from dcae_storage.locations import cache_folder, path_key
from dcae_storage.manifest import FILE_NAME, INTRINSICS, KEY, ROLES, SCHEMA, Layout, Manifest, content_hash
from dcae_storage.work import SILENT, Progress, threaded

SYNTHETIC_MARKER = "SYNTHETIC.txt"
_UNRECTIFIED = (512, 1392)
_BATCH_ROWS = 4096
_SCALES = {"kitti": codec.KITTI_SCALE, "nyu": nyu_protocol.SCALE, "folder": codec.KITTI_SCALE}

Row = dict[str, Any]


def open_data(
    given_path: Location | str, depth_scale: float | None = None, progress: Progress = SILENT
) -> Manifest:
    """Index a folder, or check a manifest against its files. Nothing is written beside the data.

    Only files whose size or times changed since the last call are read. Without `depth_scale`, the
    scale that this data was last indexed with serves, or else its layout's.
    """
    path = location(given_path)
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a data set's folder or its manifest.")
    remembered = remembered_path(path)
    if path.is_dir():
        earlier = [Manifest.read(file) for file in (remembered, path / FILE_NAME) if file.exists()]
        layout, frames, remarks = _find(path)
        for remark in remarks:
            progress.note(remark)
        root, synthetic, count = path, (path / SYNTHETIC_MARKER).exists(), len(frames)
        rows: Iterable[Row] = map(_row, frames)
    else:
        earlier = [Manifest.read(file) for file in (remembered, path) if file.exists()]
        given = earlier[-1]
        root, synthetic, count = given.root, given.synthetic, len(given.table)
        layout, rows = given.layout, _rows_of(given.table)
        if isinstance(root, BucketPath):
            _ = root.listing  # Once, before the threads need it
    earlier = [manifest for manifest in earlier if manifest.layout == layout]

    known = {
        (row[role], row[f"{role}_stamp"]): (row[f"{role}_hash"], row["height"], row["width"])
        for manifest in earlier
        for row in _rows_of(manifest.table)
        for role in ROLES
    }
    batches, pending = [], []
    for row in progress.track(
        threaded(lambda row: _measure(root, layout, row, known), rows), count, "Indexing"
    ):
        pending.append(row)
        if len(pending) == _BATCH_ROWS:
            batches.append(pa.RecordBatch.from_pylist(pending, SCHEMA))
            pending.clear()
    table = pa.Table.from_batches([*batches, pa.RecordBatch.from_pylist(pending, SCHEMA)])
    settled_scale = earlier[-1].depth_scale if earlier else _SCALES[layout]
    # The hashes are worth remembering, but a scale that was only tried is not: `store` settles one.
    manifest = Manifest(root, table, settled_scale, synthetic, layout)
    manifest.write(remembered)
    return manifest if depth_scale is None else replace(manifest, depth_scale=depth_scale)


def remembered_path(path: Location) -> Path:
    return cache_folder() / "manifests" / f"{path_key(path)}.parquet"


def store(manifest: Manifest, out: Location | None = None) -> Location:
    """Write the manifest to `out`, or beside the data, or to the cache where the data is read-only."""
    root = manifest.root
    writable = isinstance(root, BucketPath) or (root.stat().st_mode & 0o222 and os.access(root, os.W_OK))
    path = out or (root / FILE_NAME if writable else remembered_path(root))
    if path.exists():
        Manifest.read(path)  # Refuses to overwrite a file of another kind.
    manifest.write(path)
    return path


def _find(root: Location) -> tuple[Layout, list[FoundFrame], list[str]]:
    if (found := kitti.find_frames(root))[0]:
        return "kitti", *found
    if (found := nyu.find_frames(root))[0]:
        return "nyu", *found
    if (found := folder.find_frames(root))[0]:
        return "folder", *found
    raise DataError(
        f"No KITTI LiDAR maps under {root}. {kitti.CURE} "
        "NYUv2 is taken as N.h5 files, or as pairs such as N_colors.png and N_depth.png. "
        "Put your own frames in a folder named sparse, as 16-bit PNGs, .npy arrays or .bin scans."
    )


def _row(found: FoundFrame) -> Row:
    row = {name: getattr(found, name) for name in (*KEY, *ROLES)}
    row |= found.view._asdict() if found.view else {}
    return row | dict(zip(INTRINSICS, found.intrinsics or (), strict=False))


def _rows_of(table: pa.Table) -> Iterator[Row]:
    for batch in table.to_batches(_BATCH_ROWS):
        yield from batch.to_pylist()


def _stamp(root: Location, name: str) -> str:
    """Changes whenever the file does."""
    if isinstance(root, BucketPath):
        return ":".join(map(str, root.listing.get(name, ())))  # Reading a missing one tells what is wrong.
    status = (root / name).stat()
    # The change time catches edits by tools that restore the modification time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _measure(
    root: Location, layout: Layout, row: Row, known: dict[tuple[str, str], tuple[str, int, int]]
) -> Row:
    """Fill in a row's size, hashes and stamps."""
    read_size = nyu_protocol.read_size if layout == "nyu" else codec.read_size
    measured: dict[str, tuple[str, int, int]] = {}  # One file can have several roles.
    for role in (role for role in ROLES if row[role]):
        path = root / row[role]
        try:
            stamp = _stamp(root, row[role])
            facts = known.get((row[role], stamp)) or measured.get(row[role])
            if facts is None:
                content = depths.read_content(path)
                if role == "sparse" and row.get("projection"):
                    size = (0, 0)
                elif path.suffix.lower() == ".npy":
                    size = depths.read_m(path, 1, None, content).shape
                else:
                    size = read_size(path, depth=role != "image", content=content)
                facts = (content_hash(content), size[0], size[1])
            digest, height, width = measured[row[role]] = facts
            if role == "sparse" and row.get("projection"):  # A scan has the size of its view.
                height, width = row["height"], row["width"]
        except OSError as error:
            raise DataError(
                f"Cannot read {path} ({error.strerror}). If the data has moved, give its folder as the data."
            ) from error
        if role == "sparse":
            row["height"], row["width"] = height, width
        elif (height, width) != (row["height"], row["width"]):
            cure = "The files of one frame must have one size."
            if (height, width) == _UNRECTIFIED:
                cure = f"It is unrectified: download {row['drive']}.zip, 'synced+rectified data', instead."
            raise DataError(
                f"{path} is {width}x{height}, but its LiDAR map is {row['width']}x{row['height']}. {cure}"
            )
        row[f"{role}_hash"], row[f"{role}_stamp"] = digest, stamp
    return row
