"""The checkpoints that trials start from. In a stored config, `init` names one by its place under --out."""

from typing import Any

from dcae_core import methods
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.methods.base import MethodConfig
from dcae_platform.model import read_checkpoint
from dcae_platform.records.trial import TrialFolder
from dcae_storage import atomic
from dcae_storage.bucket import Location
from dcae_storage.errors import first_few
from dcae_storage.hashes import content_hash

_PREFIX = "out:"


def of_trial(trial_id: str) -> str:
    return f"{_PREFIX}trials/{trial_id}/model.safetensors"


def is_placed(init: str) -> bool:
    return init.startswith(_PREFIX)


def located(init: str, out: Location) -> Location:
    return out / init.removeprefix(_PREFIX)


def trial_of(init: str, out: Location) -> TrialFolder | None:
    """The trial whose model it is, if it is one's."""
    return TrialFolder(located(init, out).parent) if init.startswith(f"{_PREFIX}trials/") else None


def from_record(config: RunConfig, record: Location) -> RunConfig:
    """With the whole path of its `init`, for running it under another --out."""
    out = record.parent.parent.parent
    return config.changed({"init": str(located(config.init, out))}) if config.init else config


class Starts:
    """A checkpoint of the user's is named by its content, so that an id covers that and not its path."""

    def __init__(self, out: Location) -> None:
        self._out, self._names = out, dict[str, str]()
        self._checkpoints: dict[str, Checkpoint] = {}
        self._placed = set[str]()

    def name(self, init: str) -> str:
        if not is_placed(init) and init not in self._names:
            checkpoint = read_checkpoint(init, str(self._out))
            self._names[init] = f"{_PREFIX}pretrained/{content_hash(checkpoint.to_bytes())[:16]}.safetensors"
            self._checkpoints[self._names[init]] = checkpoint
        return self._names.get(init, init)

    def checkpoint(self, init: str) -> Checkpoint:
        if (name := self.name(init)) not in self._checkpoints:
            self._checkpoints[name] = read_checkpoint(str(located(name, self._out)), None)
        return self._checkpoints[name]

    def notes(self, init: str) -> dict[str, Any]:
        """Without keeping its weights, of which a study's models may have gigabytes."""
        return read_checkpoint(str(located(self.name(init), self._out)), None).notes

    def place(self, init: str) -> Location:
        """Put it where every node sees it."""
        path = located(init, self._out)
        if init in self._names.values() and init not in self._placed:
            atomic.write(path, self._checkpoints[init].to_bytes())
            self._placed.add(init)
        return path


def fresh_parts(checkpoint: Checkpoint, config: MethodConfig, name: str) -> str:
    """Refuse a checkpoint that does not fit. Returns a remark on any parts that it lacks."""
    method = methods.build(config)
    try:
        loaded = checkpoint.weights_for(method)
    except UsageError as error:
        raise UsageError(f"Training cannot start from {name}. {error}") from error
    fresh = dict.fromkeys(key.rpartition(".")[0] or key for key in method.state_dict() if key not in loaded)
    return f"{first_few(list(fresh))} start from random weights, since {name} lacks them." if fresh else ""
