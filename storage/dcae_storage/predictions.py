"""The files that `dcae predict` writes. They carry a mark, so that they are never taken for a user's own."""

import io
import itertools
import posixpath
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dcae_storage import codec
from dcae_storage.bucket import Location
from dcae_storage.errors import DataError
from dcae_storage.work import threaded

MARK = "dcae predict"
# Where each further output of the frame NAME lies, in the folder that has NAME.png
PREVIEW, POINTS, METRES = "preview/{}.jpg", "points/{}.ply", "metres/{}.npy"
CONFIDENCE = "confidence/{}.png"
HEAD_BYTES = 256
_SOFTWARE, _SCALE = "Software", "Depth scale"
_FEW_FILES = 32


def png_of(depth_m: np.ndarray, scale: float) -> bytes:
    notes, content = PngInfo(), io.BytesIO()
    notes.add_text(_SOFTWARE, MARK)
    notes.add_text(_SCALE, repr(float(scale)))
    Image.fromarray(codec.to_codes(depth_m, scale)).save(content, "PNG", compress_level=1, pnginfo=notes)
    return content.getvalue()


def confidence_png_of(confidence: np.ndarray) -> bytes:
    """0 to 1 as 0 to 65535."""
    notes, content = PngInfo(), io.BytesIO()
    notes.add_text(_SOFTWARE, MARK)
    codes = np.rint(np.clip(confidence, 0, 1) * codec.LARGEST_CODE).astype(np.uint16)
    Image.fromarray(codes).save(content, "PNG", compress_level=1, pnginfo=notes)
    return content.getvalue()


def npy_of(depth_m: np.ndarray) -> bytes:
    """The mark follows the array, where NumPy does not look."""
    np.save(content := io.BytesIO(), depth_m)
    return content.getvalue() + MARK.encode()


def is_marked_png(content: bytes) -> bool:
    return f"tEXt{_SOFTWARE}\0{MARK}".encode() in content[:HEAD_BYTES]


def is_prediction(path: Location) -> bool:
    with suppress(DataError), codec.opened(path) as image:
        return image.info.get(_SOFTWARE) == MARK
    return False


def scale_of(path: Location, content: bytes) -> float | None:
    """The scale that a prediction says it was written at."""
    with codec.opened(path, content) as image:
        return float(image.info[_SCALE]) if is_marked_png(content) and _SCALE in image.info else None


def further_outputs(png: str) -> Iterator[str]:
    """The paths that a prediction's other files could have, whichever folder above it was --out."""
    parts = png[: -len(".png")].split("/")
    for at, pattern in itertools.product(range(len(parts)), (PREVIEW, POINTS, METRES, CONFIDENCE)):
        yield "/".join([*parts[:at], pattern.format("/".join(parts[at:]))])


def written_among(root: Location, paths: list[str]) -> set[str]:
    """Those of `paths` that a prediction wrote. Of a large folder with none, only the ends are opened."""
    folders: dict[str, list[str]] = {}
    for path in paths:
        if path.lower().endswith(".png"):
            folders.setdefault(path.rpartition("/")[0], []).append(path)
    mixed = {posixpath.dirname(path) for path in paths if not path.lower().endswith((".png", ".jpg"))}

    def written_in(folder: str) -> list[str]:
        files = folders[folder]
        whole = folder in mixed or len(files) <= _FEW_FILES >= len(folders)
        if whole or any(is_prediction(root / path) for path in {files[0], files[-1]}):
            return [path for path in files if is_prediction(root / path)]
        return []

    pngs = list(itertools.chain.from_iterable(threaded(written_in, folders)))
    return {*pngs, *itertools.chain.from_iterable(map(further_outputs, pngs))}
