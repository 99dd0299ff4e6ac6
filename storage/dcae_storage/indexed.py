"""Where a data set's manifest is kept, and so what its user has once said of it."""

import os
from contextlib import suppress
from dataclasses import replace

import pyarrow.compute as pc

from dcae_storage.bucket import BucketPath, Location
from dcae_storage.errors import DataError
from dcae_storage.locations import cache_folder, kept_folder, path_key
from dcae_storage.manifest import FILE_NAME, ROLES, Manifest
from dcae_storage.tree import relative


def remembered_path(path: Location) -> Location:
    """The manifest that the last command made, whose hashes save reading the files again."""
    return cache_folder() / "manifests" / f"{path_key(path)}.parquet"


def kept_path(root: Location) -> Location:
    return kept_folder() / "manifests" / f"{path_key(root)}.parquet"


def store(manifest: Manifest, out: Location | None = None) -> Location:
    """Write the manifest to `out`, or beside the data, or among the user's files where that is read-only."""
    root, kept = manifest.root, kept_path(manifest.root)
    writable = isinstance(root, BucketPath) or (root.stat().st_mode & 0o222 and os.access(root, os.W_OK))
    path = out or (root / FILE_NAME if writable else kept if manifest.stated else remembered_path(root))
    if path.exists():
        Manifest.read(path)  # Refuses to overwrite a file of another kind.
    manifest.write(path)
    if path == root / FILE_NAME:
        kept.unlink(missing_ok=True)
    elif manifest.stated and path != kept:  # The folder itself must be read as this manifest reads it.
        with suppress(OSError):  # Without a home to write to, only `out` knows it.
            manifest.write(kept)
    return path


def earlier_manifests(path: Location) -> list[Manifest]:
    """Those of a folder, with the one that has the last word last."""
    remembered = []
    with suppress(DataError):  # It is not there, or can be made again.
        remembered = [Manifest.read(remembered_path(path))]
    stored = [Manifest.read(file) for file in (path / FILE_NAME, kept_path(path)) if _exists(file)]
    if remembered and remembered[0].stated and not stored:
        with suppress(OSError):
            remembered[0].write(kept_path(path))  # The cache may be deleted, and this must not go with it.
    return [replace(manifest, root=path) for manifest in remembered + stored]


def enclosing_manifest(folder: Location) -> Manifest | None:
    """That of the nearest data set above `folder`, if it has files here and anything stated."""
    above = folder
    while (above := above.parent).name:
        with suppress(DataError, OSError):  # Folders above the data may be anyone's.
            manifests = earlier_manifests(above)
            if manifests and manifests[-1].stated:
                table, start = manifests[-1].table, f"{relative(above, folder)}/"
                if any(pc.any(pc.starts_with(table[role], start)).as_py() for role in ROLES):
                    return manifests[-1]
    return None


def _exists(file: Location) -> bool:
    with suppress(PermissionError):
        return file.exists()
    return False
