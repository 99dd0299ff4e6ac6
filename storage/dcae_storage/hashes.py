"""Hashes of files and of tables."""

import hashlib
import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_of(table: pa.Table, *extra: object) -> str:
    """32 hexadecimal digits over a table's values, in row order."""
    digest = hashlib.sha256(json.dumps(extra).encode())
    for column in table.columns:
        digest.update(json.dumps(column.to_pylist()).encode())
    return digest.hexdigest()[:32]
