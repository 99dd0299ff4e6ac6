"""The manifest: a Parquet table with a row for each frame."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location, local_copy, location
from dcae_storage.errors import DataError
from dcae_storage.scans import View

FORMAT_VERSION = 1
FILE_NAME = "manifest.parquet"
ROLES = ("sparse", "truth", "image")
INTRINSICS = ("fx", "fy", "cx", "cy")
Layout = Literal["kitti", "nyu", "folder"]
KEY = ("split", "drive", "camera", "frame")

SCHEMA = pa.schema(
    [("split", pa.string()), ("drive", pa.string()), ("camera", pa.int64()), ("frame", pa.int64())]
    + [("height", pa.int64()), ("width", pa.int64())]
    + [(name, pa.float64()) for name in INTRINSICS]
    + [(role + suffix, pa.string()) for role in ROLES for suffix in ("", "_hash", "_stamp")]
    + [("projection", pa.list_(pa.float64()))]  # Of a scan: row-major 3x4, to (u z, v z, z)
)
# Paths and stamps say where the data lies and when it was touched, not what it is.
_CONTENT = [*KEY, "height", "width", *INTRINSICS, *(f"{role}_hash" for role in ROLES)]


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def view_of(row: dict[str, Any]) -> View | None:
    return View(tuple(row["projection"]), row["height"], row["width"]) if row["projection"] else None


def scan_columns(rows: pa.Table) -> list[str]:
    """What decides, beside its file, a scan's depth map. Empty if the rows have no scan."""
    return ["projection", "height", "width"] if rows["projection"].null_count < len(rows) else []


def digest_of(table: pa.Table, *extra: object) -> str:
    """32 hexadecimal digits over a table's values, in row order."""
    digest = hashlib.sha256(json.dumps(extra).encode())
    for column in table.columns:
        digest.update(json.dumps(column.to_pylist()).encode())
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Manifest:
    root: Location
    table: pa.Table
    depth_scale: float
    synthetic: bool
    layout: Layout = "kitti"

    @cached_property
    def digest(self) -> str:
        """Changes with any frame's content, and with nothing else."""
        return digest_of(
            self.table.select(_CONTENT + scan_columns(self.table)), float(self.depth_scale), self.synthetic
        )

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
            "digest": self.digest,
        }
        with atomic_path(path) as scratch:
            pq.write_table(self.table.replace_schema_metadata({"dcae": json.dumps(header)}), scratch)

    @classmethod
    def read(cls, path: Location) -> "Manifest":
        with local_copy(path) as file:
            return cls._parse(file, path)

    @classmethod
    def _parse(cls, file: Path, path: Location) -> "Manifest":
        try:
            table = pq.ParquetFile(file).read()
            header = json.loads((table.schema.metadata or {})[b"dcae"])
            if header["format"] == "manifest" and header["version"] > FORMAT_VERSION:
                raise DataError(f"{path} is a version {header['version']} manifest. Upgrade dcae to read it.")
            absolute = header["root"].startswith(("/", "s3://"))
            root = location(header["root"] if absolute else location(path).parent / header["root"])
            if "projection" not in table.column_names:
                table = table.append_column("projection", pa.nulls(len(table)))
            table = table.select(SCHEMA.names).cast(SCHEMA)
            return cls(root, table, header["depth_scale"], header["synthetic"], header.get("layout", "kitti"))
        except (OSError, AttributeError, KeyError, ValueError, pa.ArrowException) as error:
            raise DataError(
                f"{path} is not a dcae manifest. Move it away, or name another file; "
                "dcae data index DIR writes one."
            ) from error
