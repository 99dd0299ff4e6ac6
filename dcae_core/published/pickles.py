"""Reading the tensors and plain values in a PyTorch pickle, without running any of its code."""

import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import Any

import torch

from dcae_core.errors import UsageError

# A file from before PyTorch 1.6 is a magic number, a version, system facts, and then the content.
_LEADING_PICKLES = 4


class Inert:
    """Stands in for each class and function that a file names. It keeps attributes, and does nothing."""

    def __init__(self, *_: object) -> None:
        self.state: dict[str, Any] = {}

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}


def read(path: Path) -> object:
    """PyTorch's restricted loader does the reading, and gets `Inert` for whatever it would refuse."""
    try:
        with torch.serialization.safe_globals([(Inert, name) for name in _globals(path)]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"{path} is not a whole PyTorch checkpoint of tensors and settings, and none of it was run. "
            "Download it again."
        ) from error


def _globals(path: Path) -> list[str]:
    if zipfile.is_zipfile(path):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with path.open("rb") as file:
        operations = [each for _ in range(_LEADING_PICKLES) for each in pickletools.genops(file)]
    named = {str(name).replace(" ", ".") for operation, name, _ in operations if operation.name == "GLOBAL"}
    return [name.replace("__builtin__.", "builtins.") for name in named]
