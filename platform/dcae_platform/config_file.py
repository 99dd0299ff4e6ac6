"""A run's settings as a JSON file: what a search leaves for its winner, and `dcae train --config` reads."""

import json
from collections import Counter
from typing import Any

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_storage import atomic
from dcae_storage.bucket import Location, local_copy

FORMAT_VERSION = 1
_MAX_BYTES = 1 << 20


def write_config(config: RunConfig, path: Location) -> None:
    tree = {"version": FORMAT_VERSION} | config.model_dump(mode="json")
    atomic.write(path, (json.dumps(tree, indent=2) + "\n").encode())


def read_config(path: Location) -> RunConfig:
    with local_copy(path) as file:
        if file.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is over 1 MB, so it is no config. Give a winner.json.")
        content = file.read_bytes()
    try:
        tree = json.loads(content, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(tree, dict) or not isinstance(tree.get("version"), int):
        raise UsageError(
            f'{path} is no dcae config: it lacks "version": {FORMAT_VERSION}. Give a winner.json.'
        )
    if (version := tree.pop("version")) != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version!r}. Upgrade dcae to read it.")
    try:
        return RunConfig.parsed(tree)
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from error


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f'"{twice[0]}" is given twice')
    return dict(pairs)
