"""What `dcae train --config` reads: the settings that a search leaves for its winner, or a trial's record."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_storage import atomic
from dcae_storage.bucket import Location, local_copy

FORMAT_VERSION = 1
_MAX_BYTES = 64 << 20  # A record holds the scores of every frame.
_CURE = "Give a winner.json, or a trial's result.json."


@dataclass(frozen=True)
class ConfigFile:
    config: RunConfig
    record: TrialResult | None  # If the file is a trial's


def write_config(config: RunConfig, path: Location) -> None:
    tree = {"version": FORMAT_VERSION} | config.model_dump(mode="json")
    atomic.write(path, (json.dumps(tree, indent=2) + "\n").encode())


def read_config(path: Location) -> ConfigFile:
    with local_copy(path) as file:
        if file.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is over 64 MB, so it is no config. {_CURE}")
        content = file.read_bytes()
    try:
        tree = json.loads(content, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(tree, dict) or not isinstance(tree.get("version"), int):
        raise UsageError(f'{path} is no dcae config: it lacks "version": {FORMAT_VERSION}. {_CURE}')
    record = TrialResult.parse(content, path) if "state" in tree else None
    if record:
        tree = json.loads(record.config)
    elif (version := tree.pop("version")) != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version!r}. Upgrade dcae to read it.")
    try:
        return ConfigFile(RunConfig.parsed(tree), record)
    except UsageError as error:
        files = list(record.provenance.plugin) if record and record.provenance else []
        kept = f" The one that it ran with is {TrialFolder(path.parent).plugin / files[0]}." if files else ""
        raise UsageError(f"In {path}: {error}{kept}") from error


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f'"{twice[0]}" is given twice')
    return dict(pairs)
