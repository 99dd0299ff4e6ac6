"""Checkpoints as safetensors: plain tensors and a JSON header, so loading one never runs code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
        return save(packed, {"dcae": json.dumps(header)})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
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
        weights = {
            name.removeprefix(_WEIGHTS): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(_WEIGHTS)
        }
        return cls(RunConfig.parsed(config), weights, notes, tensors)

    def method(self, part: MethodConfig | None = None) -> Method:
        """The trained method, or another that needs only some of its weights."""
        method = methods.build(part or self.config.method)
        needed = method.state_dict() if part else self.weights
        try:
            method.load_state_dict({name: value for name, value in self.weights.items() if name in needed})
        except RuntimeError as error:
            raise UsageError("The checkpoint's weights do not fit its config. Train it again.") from error
        return method.eval()
