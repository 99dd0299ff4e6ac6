"""From a frame's files to metres and pixels. Every command reads through this."""

import functools
import inspect
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from dcae_storage import codec
from dcae_storage.bucket import Location
from dcae_storage.cameras import View
from dcae_storage.errors import DataError
from dcae_storage.formats import clouds, depth_maps
from dcae_storage.formats.clouds import Cloud
from dcae_storage.hashes import content_hash
from dcae_storage.layouts.base import Layout, Role


@dataclass(frozen=True)
class Stated:
    """What the user has said of a data set, in place of what its layout takes for granted."""

    layout: str | None = None
    depth_scale: float | None = None
    truth_scale: float | None = None  # Where it is not the input's
    invalid: tuple[float, ...] | None = None  # Beside the layout's own codes

    def __bool__(self) -> bool:
        return self != Stated()

    def over(self, earlier: Stated) -> Stated:
        return replace(earlier, **{name: value for name, value in asdict(self).items() if value is not None})


@dataclass(frozen=True)
class Reader:
    layout: type[Layout]
    stated: Stated

    def scale(self, role: Role = "sparse") -> float:
        """The code of one metre."""
        own = self.stated.truth_scale if role == "truth" else None
        return float(own or self.stated.depth_scale or self.layout.depth_scale)

    @property
    def invalid_codes(self) -> tuple[float, ...]:
        return (*self.layout.invalid_codes, *(self.stated.invalid or ()))

    def values(self, path: Location, content: bytes | None = None) -> np.ndarray | Cloud:
        """A depth file as it is stored."""
        values = self.layout.read_depth(path, depth_maps.read_content(path) if content is None else content)
        return values if isinstance(values, Cloud) else depth_maps.as_map(values, str(path))

    def metres(self, role: Role, path: Location, values: np.ndarray | Cloud, view: View | None) -> np.ndarray:
        """float32 (H, W), 0 where missing. Only a scan needs a view."""
        if not isinstance(values, Cloud):
            return depth_maps.to_metres(values, self.scale(role), self.invalid_codes)
        if not view:
            raise DataError(f"{path} is a point cloud, and a depth map is needed here. Project it first.")
        return view.project(clouds.returns_of(path, values))

    def prepared(self, role: Role, values: np.ndarray) -> np.ndarray:
        return self.layout.prepare(role, values, self.scale(role))

    @property
    def digest(self) -> str:
        """Changes with anything that could change what it makes of a file's bytes."""
        settings = (self.scale(), self.scale("truth"), self.invalid_codes)
        layout: type = self.layout
        return content_hash(repr((self.layout.name, _source_digest(layout), settings)).encode())


@functools.cache
def _source_digest(layout: type) -> str:
    """Of the layout's files, and of ours that decode."""
    modules = [sys.modules.get(each.__module__) for each in (*layout.__mro__[:-1], Reader, View)]
    try:
        files = [inspect.getfile(each) for each in (*filter(None, modules), codec, clouds, depth_maps)]
        return content_hash(b"".join(Path(file).read_bytes() for file in files))
    except (OSError, TypeError) as error:
        raise DataError(f"Workers need the source of {layout.__name__}. Define it in a .py file.") from error
