"""ImageNet weights for an encoder, from a file or from Hugging Face by name."""

import functools
from pathlib import Path
from typing import Any, cast

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from dcae_core import pickles
from dcae_core.errors import UsageError

_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


@functools.cache
def locate(name: str) -> Path:
    """The file that `name` is, or that the hub has under it. The hub's client keeps a download."""
    if name.lower().endswith(_SUFFIXES):
        if not (path := Path(name).expanduser().absolute()).is_file():
            raise UsageError(f"method.pretrained names {path}, which is no file. Check the path.")
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The client lets those of its HTTP library through.
        raise UsageError(
            f"Cannot get '{name}' from Hugging Face ({type(error).__name__}). Check the name and the "
            f"network, or set method.pretrained to a file that ends in {', '.join(_SUFFIXES)}."
        ) from error


def read(path: Path) -> dict[str, Tensor]:
    """Only tensors are read from a pickle, so it runs no code."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        weights = dict(cast(Any, pickles.read(path)))
        if not all(isinstance(value, Tensor) for value in weights.values()):
            raise TypeError
        return weights
    except (SafetensorError, *pickles.FAULTS) as error:
        raise UsageError(f"{path} is not a file of plain weights. Give a ResNet's state dict.") from error
