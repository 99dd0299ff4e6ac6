"""Reading the tensors and plain values in a PyTorch pickle, without running any of its code."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

# What a damaged or hostile file can raise
FAULTS = (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError, AttributeError)

_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class Inert:
    """Stands in for each class and function that a file names. It keeps attributes, and does nothing."""

    def __init__(self, *_: object) -> None:
        self.state: dict[str, Any] = {}

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}


def read(path: Path) -> object:
    """PyTorch's restricted loader reads today's format, and gets `Inert` for whatever it would refuse."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return _OldFormat(file, path.stat().st_size).content()
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(Inert, name) for name in named]):
        return torch.load(path, map_location="cpu", weights_only=True)


class _OldFormat:
    """That of before PyTorch 1.6, which the restricted loader refuses. It imports nothing that a file names.

    Five pickles give a magic number, a version, system facts, the content, and the order of the storages.
    Each storage then follows as its length and its bytes.
    """

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._room, self._storages = file, size, dict[str, Tensor]()

    def content(self) -> object:
        *_, content, order = (self._next() for _ in range(5))
        for key in order:
            storage = self._storages.pop(key)
            length = int.from_bytes(self._file.read(8), "little")
            if length != len(storage) or len(values := self._file.read(storage.nbytes)) != storage.nbytes:
                raise EOFError
            storage.numpy().data.cast("B")[:] = values
        if self._storages:
            raise EOFError
        return content

    def _next(self) -> Any:
        class Restricted(pickle.Unpickler):
            find_class = self._find_class
            persistent_load = self._storage

        return Restricted(self._file, encoding="latin1").load()

    def _find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return _STORAGES[name]
        known = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor": _tensor,
            "torch._utils._rebuild_tensor_v2": _tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        return known.get(f"{module}.{name}", Inert)

    def _storage(self, saved: Any) -> object:
        if saved[0] != "storage":  # The source of a pickled module
            return Inert
        _, kind, key, _, length, view = saved
        if key not in self._storages:
            self._room -= length * kind.itemsize
            if length < 0 or self._room < 0:
                raise EOFError
            self._storages[key] = torch.zeros(length, dtype=kind)
        return self._storages[key][view[1] : view[1] + view[2]] if view else self._storages[key]


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, *_: object) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)
