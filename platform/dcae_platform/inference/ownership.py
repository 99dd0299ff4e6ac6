"""An output replaces only a file that dcae wrote."""

import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress

from dcae_core.errors import UsageError
from dcae_platform.inference.inputs import Input
from dcae_platform.inference.views import cloud_header, preview_size
from dcae_storage import codec, predictions
from dcae_storage.bucket import Location, local_copy, location
from dcae_storage.errors import DataError
from dcae_storage.predictions import HEAD_BYTES, MARK


def require_ours(file: Location, is_ours: Callable[[Location], bool]) -> None:
    if file.exists() and (file.is_dir() or not is_ours(file)):
        raise UsageError(f"This would overwrite {file}, which dcae did not write. Give another --out.")


def require_free(inputs: list[Input], out: Location, further: Sequence[str]) -> None:
    """For each input's PNG, and the `further` outputs. No input is replaced, whoever wrote it."""
    sources, taken = {location(given.sparse) for given in inputs}, dict[str, Input]()
    tests = {
        predictions.PREVIEW: _is_preview,
        predictions.POINTS: _is_cloud,
        predictions.METRES: _is_array,
        predictions.CONFIDENCE: _is_png,
    }
    for given in inputs:
        if (other := taken.setdefault(given.name, given)) is not given:
            raise UsageError(
                f"{other.sparse} and {given.sparse} would have one output. Give them one by one."
            )
        png = out / f"{given.name}.png"
        files = {png: _is_png} | {out / pattern.format(given.name): tests[pattern] for pattern in further}
        for file, test in files.items():
            if file.exists() and (location(file) in sources or file.is_dir() or not test(file, png)):
                raise UsageError(f"A prediction would overwrite {file}. Give another --out.")


def _is_png(file: Location, png: Location) -> bool:
    return predictions.is_prediction(file)


def _is_preview(file: Location, png: Location) -> bool:
    """The first release set no mark. Its previews are told by their prediction, and their odd size."""
    with suppress(DataError), codec.opened(file) as image:
        if image.info.get("comment") == MARK.encode():
            return True
        with codec.opened(png) as depth:
            return predictions.is_prediction(png) and image.size == preview_size(*depth.size)
    return False


def _is_cloud(file: Location, png: Location) -> bool:
    """Those of the first release are told by their prediction, whose last rows they have a point for."""
    with local_copy(file) as copy, copy.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    count = int(stated[1]) if (stated := re.search(rb"element vertex (\d+)\n", head)) else 0
    if head.startswith(cloud_header(count, f"comment {MARK}")):
        return True
    if not (head.startswith(cloud_header(count)) and predictions.is_prediction(png)):
        return False
    return count in (codec.read_codes(png) > 0).sum(axis=1)[::-1].cumsum()


def _is_array(file: Location, png: Location) -> bool:
    return file.read_bytes().endswith(MARK.encode())


def is_export(file: Location) -> bool:
    """By the property `dcae`, which is the last thing in the file, and names the method."""
    return bool(re.search(rb'\n\x04dcae\x12.{1,3}\{"name": .*\}\Z', file.read_bytes()[-65536:], re.DOTALL))


def is_submission(file: Location) -> bool:
    with (
        suppress(zipfile.BadZipFile, RuntimeError),
        local_copy(file) as copy,
        zipfile.ZipFile(copy) as archive,
    ):
        heads = (archive.open(name).read(HEAD_BYTES) for name in archive.namelist())
        return bool(archive.namelist()) and all(map(predictions.is_marked_png, heads))
    return False
