"""From a folder or a stored manifest to a manifest that matches the files as they are now."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from dcae_storage.bucket import BucketPath, Location, location
from dcae_storage.errors import DataError
from dcae_storage.indexed import earlier_manifests, remembered_path, store
from dcae_storage.layouts import BUILT_IN
from dcae_storage.manifest import SCHEMA, Manifest, Row
from dcae_storage.measuring import Measurer
from dcae_storage.reader import Reader, Stated
from dcae_storage.recognition import data_files, recognise, stated_before
from dcae_storage.work import SILENT, Progress, threaded

__all__ = ["SYNTHETIC_MARKER", "open_data", "store"]

SYNTHETIC_MARKER = "SYNTHETIC.txt"
_BATCH_ROWS = 4096
_NOTHING_STATED = Stated()


def open_data(
    given_path: Location | str, stated: Stated = _NOTHING_STATED, progress: Progress = SILENT
) -> Manifest:
    """Index a folder, or check a manifest against its files. Nothing is written beside the data.

    Only files whose size or times changed since the last call are read. Where `stated` is silent, what was
    stated when this data was last indexed serves, or else its layout's defaults.
    """
    path = location(given_path)
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a data set's folder or its manifest.")
    manifest = (
        _index(path, stated.layout, progress) if path.is_dir() else _check(path, stated.layout, progress)
    )
    # The hashes are worth remembering, but a scale that was only tried is not: `store` settles one.
    manifest.write(remembered_path(path))
    if manifest.layout not in BUILT_IN:  # So that the folder is never read without its plugin
        stated = replace(stated, layout=manifest.layout)
    return replace(manifest, stated=stated.over(manifest.stated)) if stated else manifest


def _index(root: Location, name: str | None, progress: Progress) -> Manifest:
    earlier = earlier_manifests(root)
    settled = stated_before(root, earlier)
    found = recognise(root, data_files(root), name or settled.layout)
    layout, reader = found.layout, Reader(type(found.layout), settled)
    if not found.frames:
        raise DataError(" ".join([_no_frames(root, name or settled.layout), *layout.remarks]))
    frames, measurer = layout.assign_splits(found.frames), _measurer(root, reader, earlier)
    rows = threaded(lambda frame: measurer.new_row(layout, frame), frames)
    table = _table(progress.track(rows, len(frames), "Indexing"))
    for remark in dict.fromkeys(layout.remarks):
        progress.note(remark)
    synthetic = layout.synthetic or (root / SYNTHETIC_MARKER).exists()
    return Manifest(root, table, synthetic, layout.name, settled, reader.digest)


def _check(path: Location, name: str | None, progress: Progress) -> Manifest:
    earlier = [given := Manifest.read(path)]
    if name not in (None, given.layout):
        raise DataError(f"{path} lists frames of the layout {given.layout}. For another, give the folder.")
    with suppress(DataError):  # It is not there, or can be made again.
        earlier.append(Manifest.read(remembered_path(path)))
    if isinstance(given.root, BucketPath):
        _ = given.root.listing  # Once, before the threads need it
    rows = threaded(_measurer(given.root, given.reader, earlier).checked_row, _rows_of(given.table))
    table = _table(progress.track(rows, len(given.table), "Indexing"))
    return replace(given, table=table, sized_by=given.reader.digest)


def _measurer(root: Location, reader: Reader, earlier: list[Manifest]) -> Measurer:
    """A layout of the user's may have been edited, and now give its frames another size."""
    name = reader.layout.name
    valid = [
        each
        for each in earlier
        if each.layout == name and (name in BUILT_IN or each.sized_by == reader.digest)
    ]
    return Measurer(root, reader.layout, valid)


def _no_frames(root: Location, name: str | None) -> str:
    if name:
        return f"The layout {name} finds no frames under {root}. Give the data set's own folder."
    return (
        f"No frames under {root}. Put your own in a folder named sparse, as 16-bit PNGs, .npy arrays or "
        "point clouds. For a public data set, unpack its archives there, keeping their file names; KITTI's "
        "LiDAR maps are in data_depth_velodyne.zip and data_depth_selection.zip."
    )


def _table(rows: Iterable[Row]) -> pa.Table:
    remaining, batches = iter(rows), []
    while batch := list(itertools.islice(remaining, _BATCH_ROWS)):
        batches.append(pa.RecordBatch.from_pylist(batch, SCHEMA))
    return pa.Table.from_batches(batches, SCHEMA)


def _rows_of(table: pa.Table) -> Iterator[Row]:
    for batch in table.to_batches(_BATCH_ROWS):
        yield from batch.to_pylist()
