"""Checkpoints as safetensors: plain tensors and a JSON header, so loading one never runs code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dcae_core import methods
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.methods.base import Method, MethodConfig

FORMAT_VERSION = 1
_WEIGHTS = "model."


@dataclass(frozen=True)
class Checkpoint:
    config: RunConfig
    weights: dict[str, Tensor]
    notes: dict[str, Any]  # JSON: what it was trained on, or where its run stands
    optimizer: dict[str, Tensor]  # Empty in a finished model

    def to_bytes(self) -> bytes:
        tensors = {_WEIGHTS + name: tensor for name, tensor in self.weights.items()} | self.optimizer
        header = {
            "version": FORMAT_VERSION,
            "config": self.config.model_dump(mode="json"),
            "notes": self.notes,
        }
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        return save(packed, {"dcae": json.dumps(header | {"sha256": _checksum(packed)})})

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})["dcae"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            version, config, notes = header["version"], header["config"], header["notes"]
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{path} is not a whole dcae checkpoint. Give a model.safetensors that a run left."
            ) from error
        if version != FORMAT_VERSION:
            raise UsageError(f"{path} is a version {version} checkpoint. Upgrade dcae to read it.")
        parsed = RunConfig.parsed(config)
        if _checksum(tensors) != header["sha256"] if "sha256" in header else _is_zeroed(parsed, tensors):
            raise UsageError(
                f"{path} is damaged: its weights are not those that were written. Copy it again."
            )
        weights = {
            name.removeprefix(_WEIGHTS): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(_WEIGHTS)
        }
        return cls(parsed, weights, notes, tensors)

    def method(self, part: MethodConfig | None = None) -> Method:
        """The trained method, or another that needs only some of its weights."""
        method = methods.build(part or self.config.method)
        needed = method.state_dict() if part else self.weights
        try:
            method.load_state_dict({name: value for name, value in self.weights.items() if name in needed})
        except RuntimeError as error:
            raise UsageError("The checkpoint's weights do not fit its config. Train it again.") from error
        return method.eval()

    def weights_for(self, method: Method) -> dict[str, Tensor]:
        """Those that another run of this method can start from. It may have a part more, or a part fewer."""
        if method.config.name != self.config.method.name:
            raise UsageError(
                f"It holds {self.config.method.name}, so {method.config.name} cannot start from it."
            )
        needed = method.state_dict()
        shared = {name: value for name, value in self.weights.items() if name in needed}
        if unlike := [name for name in shared if shared[name].shape != needed[name].shape]:
            theirs, ours = self.config.method.flat(), method.config.flat()
            settings = ", ".join(
                f"method.{key}={theirs[key]}" for key in theirs if ours.get(key) != theirs[key]
            )
            raise UsageError(
                f"Its {unlike[0]} has another shape. It was trained with {settings or 'other code'}."
            )
        return shared


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _is_zeroed(config: RunConfig, tensors: dict[str, Tensor]) -> bool:
    """For a file without a checksum. No built-in network has a tenth of its kernels' weights at exactly 0."""
    kernels = [value for name, value in tensors.items() if name.startswith(_WEIGHTS) and value.ndim > 1]
    zeros = sum(int((value == 0).sum()) for value in kernels)
    return config.method.name in methods.BUILT_IN and 10 * zeros > sum(value.numel() for value in kernels)
