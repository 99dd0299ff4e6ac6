"""Paths in an S3 bucket, with the part of `pathlib` that data sets and results need."""

import errno
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dcae_storage.errors import DataError

# The files that one process replaces while another reads them
_REWRITTEN, _READS = (".json", ".parquet"), 50


class Listed(NamedTuple):
    size: int
    modified_s: float  # By the server's clock


@dataclass(frozen=True)
class BucketPath:
    """Every process finds credentials and endpoint in its own environment, so a path holds none."""

    key: PurePosixPath  # The bucket, then the object's name

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, below: str) -> BucketPath:
        return BucketPath(PurePosixPath(os.path.normpath(self.key / below)))

    def __reduce__(self) -> tuple[type[BucketPath], tuple[PurePosixPath]]:
        return BucketPath, (self.key,)  # Without its listing

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> BucketPath:
        return BucketPath(self.key.parent)

    def as_posix(self) -> str:
        return str(self)

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    def iterdir(self) -> list[BucketPath]:
        return [BucketPath(PurePosixPath(info.path)) for info in self._list(recursive=False)]

    @functools.cached_property
    def listing(self) -> dict[str, Listed]:
        """All objects below it by relative path, as first seen. One request gives a thousand."""
        return {
            info.path.removeprefix(f"{self.key}/"): Listed(info.size, info.mtime_ns / 1e9)
            for info in self._list(recursive=True)
            if info.is_file
        }

    def read_bytes(self) -> bytes:
        """PyArrow asks for the size and then for that many bytes, which cuts short a newer object."""
        for _ in range(_READS):
            with self._system() as system, system.open_input_file(str(self.key)) as file:
                if self.suffix not in _REWRITTEN:
                    return file.read()
                try:
                    content = file.read()
                except OSError:
                    if self._version() == file.metadata().get("ETag"):
                        raise
                else:
                    if self._version() == file.metadata().get("ETag"):
                        return content
        raise OSError(errno.EIO, "It changed during every attempt to read it", str(self))

    def stat_size(self) -> int:
        with self._system() as system, system.open_input_file(str(self.key)) as file:
            return file.size()

    def remove_tree(self) -> None:
        with suppress(FileNotFoundError), self._system() as system:
            system.delete_dir(str(self.key))

    def _version(self) -> bytes | None:
        with self._system() as system, system.open_input_file(str(self.key)) as file:
            return file.metadata().get("ETag")

    def upload(self, file: Path) -> None:
        """The object appears whole or not at all."""
        from pyarrow import fs

        with self._system() as system:
            fs.copy_files(str(file), str(self.key), fs.LocalFileSystem(), system, use_threads=False)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            with self._system() as system:
                system.delete_file(str(self.key))
        except FileNotFoundError:
            if not missing_ok:
                raise

    def _kind(self) -> str:
        with self._system() as system:
            return system.get_file_info(str(self.key)).type.name

    def _list(self, *, recursive: bool) -> list[Any]:
        from pyarrow import fs

        with self._system() as system:
            return system.get_file_info(fs.FileSelector(str(self.key), True, recursive))

    @contextmanager
    def _system(self) -> Iterator[Any]:
        """PyArrow's errors name no file in the way that Python's do."""
        try:
            yield _connect(self.key.parts[0], os.getpid())
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from error
        except OSError as error:
            raise OSError(errno.EIO, str(error), str(self)) from error


Location = Path | BucketPath


@functools.cache
def _connect(bucket: str, process: int) -> Any:
    """A forked loader must not share its parent's connections."""
    from pyarrow import fs

    return fs.FileSystem.from_uri(f"s3://{bucket}?allow_delayed_open=true")[0]


def location(given: str | os.PathLike[str] | BucketPath, *, keep_links: bool = False) -> Location:
    """An `s3://` address, or an absolute path."""
    if isinstance(given, BucketPath):
        return given
    # pathlib turns "s3://" into "s3:/".
    if not (match := re.fullmatch(r"(\w\w+):/+(.*)", os.fspath(given), re.DOTALL)):
        path = Path(given).expanduser()
        return Path(os.path.normpath(path.absolute())) if keep_links else path.resolve()
    if match[1].lower() != "s3" or not re.fullmatch(r"[\w.-]+(/[^?]*)?", match[2]):
        raise DataError(  # Without the address, which may hold a secret.
            "Give a path or s3://BUCKET/FOLDER. Keys and the endpoint go in AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, not in the address."
        )
    return BucketPath(PurePosixPath(os.path.normpath(match[2])))


def children(folder: Location) -> list[Location]:
    """In order; none if there is no such folder."""
    found: list[Location] = list(folder.iterdir()) if folder.is_dir() else []
    return sorted(found, key=str)


def size_of(path: Location) -> int:
    """The bytes in a file, or in all the files below a folder; 0 if there is neither."""
    try:
        if isinstance(path, BucketPath):
            return (
                sum(each.size for each in BucketPath(path.key).listing.values())
                if path.is_dir()
                else path.stat_size()
            )
        files = [each for each in path.rglob("*") if not each.is_dir()] if path.is_dir() else [path]
        return sum(each.lstat().st_size if each != path else each.stat().st_size for each in files)
    except FileNotFoundError:
        return 0


def remove(path: Location) -> None:
    """A file, or a folder with all that it holds. Of a link, only the link."""
    if not path.is_dir() or (isinstance(path, Path) and path.is_symlink()):
        path.unlink(missing_ok=True)
    elif isinstance(path, BucketPath):
        path.remove_tree()
    else:
        shutil.rmtree(path)


@contextmanager
def local_copy(path: Location) -> Iterator[Path]:
    """For libraries that read only local files. The copy keeps the name."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="dcae-") as folder:
        (copy := Path(folder, path.name)).write_bytes(path.read_bytes())
        yield copy
