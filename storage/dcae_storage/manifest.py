"""The manifest: a Parquet table with a row for each frame."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location, local_copy, location
from dcae_storage.cameras import Intrinsics, Lens, View
from dcae_storage.errors import DataError
from dcae_storage.hashes import digest_of
from dcae_storage.layouts import layout_class
from dcae_storage.layouts.base import Role
from dcae_storage.reader import Reader, Stated

FORMAT_VERSION = 2
FILE_NAME = "manifest.parquet"
ROLES: tuple[Role, ...] = ("sparse", "truth", "image")
INTRINSICS = Intrinsics._fields
KEY = ("split", "drive", "camera", "frame")
POSES = ("pose", "world")

_NUMBERS = pa.list_(pa.float64())
# Null where the data has no such thing, and absent from some manifests of version 1.
_OPTIONAL = [
    ("projection", _NUMBERS),  # Of a scan: row-major 3x4, to (u z, v z, z)
    ("distortion", _NUMBERS),
    ("fisheye", pa.bool_()),
    ("misfit", pa.string()),  # Why the intrinsics cannot be this frame's
    ("pose", _NUMBERS),  # Row-major 3x4, from the camera to the world
    ("world", pa.string()),  # Poses compare only within one.
]
SCHEMA = pa.schema(
    [("split", pa.string()), ("drive", pa.string()), ("camera", pa.int64()), ("frame", pa.int64())]
    + [("height", pa.int64()), ("width", pa.int64())]
    + [(name, pa.float64()) for name in INTRINSICS]
    + [(role + suffix, pa.string()) for role in ROLES for suffix in ("", "_hash", "_stamp")]
    + _OPTIONAL
)
# Paths and stamps say where the data lies and when it was touched, not what it is.
_CONTENT = [*KEY, "height", "width", *INTRINSICS, *(f"{role}_hash" for role in ROLES)]

Row = dict[str, Any]


def intrinsics_of(row: Row) -> Intrinsics | None:
    return Intrinsics(*(row[name] for name in INTRINSICS)) if row.get("fx") else None


def lens_of(row: Row) -> Lens | None:
    return Lens(tuple(row["distortion"]), row["fisheye"]) if row.get("distortion") else None


def view_of(row: Row) -> View | None:
    if not row.get("projection"):
        return None
    return View(tuple(row["projection"]), (row["height"], row["width"]), intrinsics_of(row), lens_of(row))


def has(rows: pa.Table, column: str) -> bool:
    return rows[column].null_count < len(rows)


def scan_columns(rows: pa.Table) -> list[str]:
    """What decides, beside its file, a scan's depth map. Empty if the rows have no scan."""
    if not has(rows, "projection"):
        return []
    lens = ["distortion", "fisheye", *INTRINSICS] if has(rows, "distortion") else []
    return ["projection", "height", "width", *lens]


@dataclass(frozen=True)
class Manifest:
    root: Location
    table: pa.Table
    synthetic: bool
    layout: str
    stated: Stated = field(default_factory=Stated)
    sized_by: str = ""  # The digest of the reader that measured the frames

    @property
    def reader(self) -> Reader:
        return Reader(layout_class(self.layout), self.stated)

    @property
    def depth_scale(self) -> float:
        return self.reader.scale()

    @cached_property
    def digest(self) -> str:
        """Changes with any frame's content, split or scale, and with nothing else."""
        columns, truth_scale = _CONTENT + scan_columns(self.table), self.reader.scale("truth")
        unusual = truth_scale != self.depth_scale or any(self.stated.invalid or ())
        further = [truth_scale, self.stated.invalid] if unusual else []
        return digest_of(self.table.select(columns), self.depth_scale, self.synthetic, *further)

    @cached_property
    def poses_digest(self) -> str | None:
        """Of the poses that came with the training frames. Most runs never read them."""
        train = self.rows("train")
        return digest_of(train.select(POSES)) if has(train, "pose") else None

    @property
    def splits(self) -> list[str]:
        return sorted(pc.unique(self.table["split"]).to_pylist())

    def rows(self, split: str, having: str = "sparse") -> pa.Table:
        """The frames of a split that have a file in the role `having`."""
        return self.table.filter((pc.field("split") == split) & pc.field(having).is_valid())

    def write(self, path: Location) -> None:
        # A manifest inside its data set points at it relatively, so the two can move together.
        folder = PurePosixPath(str(location(path).parent))
        inside = folder.is_relative_to(str(self.root))
        root = "/".join([".."] * len(folder.relative_to(str(self.root)).parts)) if inside else str(self.root)
        header = {
            "format": "manifest",
            "version": FORMAT_VERSION,
            "root": root or ".",
            "depth_scale": self.depth_scale,
            "synthetic": self.synthetic,
            "layout": self.layout,
            "stated": asdict(self.stated),
            "sized_by": self.sized_by,
            "digest": self.digest,
        }
        with atomic_path(path) as scratch:
            table = self.table.replace_schema_metadata({"dcae": json.dumps(header)})
            pq.write_table(table, scratch, write_page_checksum=True)

    @classmethod
    def read(cls, path: Location) -> Manifest:
        with local_copy(path) as file:
            return cls._parse(file, path)

    @classmethod
    def _parse(cls, file: Path, path: Location) -> Manifest:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read()
            header = json.loads((table.schema.metadata or {})[b"dcae"])
            if header["format"] == "manifest" and header["version"] > FORMAT_VERSION:
                raise DataError(f"{path} is a version {header['version']} manifest. Upgrade dcae to read it.")
            absolute = header["root"].startswith(("/", "s3://"))
            root = location(header["root"] if absolute else location(path).parent / header["root"])
            for name in {name for name, _ in _OPTIONAL} - set(table.column_names):
                table = table.append_column(name, pa.nulls(len(table)))
            header = _from_version_1(header) if header["version"] == 1 else header
            stated = header["stated"] | {"invalid": (codes := header["stated"]["invalid"]) and tuple(codes)}
            table = table.select(SCHEMA.names).cast(SCHEMA)
            return cls(
                root, table, header["synthetic"], header["layout"], Stated(**stated), header["sized_by"]
            )
        except (OSError, AttributeError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
            raise DataError(
                f"{path} is not a dcae manifest, or is damaged. Move it away, or name another file; "
                "dcae data index DIR writes one."
            ) from error


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """That had only a scale, which was the user's where it was not the layout's."""
    layout, scale = header.get("layout", "kitti"), header["depth_scale"]
    stated = Stated(depth_scale=None if scale == layout_class(layout).depth_scale else scale)
    return header | {"layout": layout, "stated": asdict(stated), "sized_by": ""}
