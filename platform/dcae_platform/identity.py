"""A trial's identity: a hash of its config, its data and the code that computes it."""

import functools
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import torch

import dcae_core
import dcae_platform
import dcae_storage
from dcae_core import imagenet, methods
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform import plugins
from dcae_platform.data.label import DataLabel
from dcae_platform.logic.definitions import Chain, short_hash
from dcae_platform.logic.reach import Logic, module_of, reach
from dcae_platform.records.base import Record
from dcae_storage.hashes import content_hash
from dcae_storage.layouts import Layout
from dcae_storage.locations import cache_folder

# All our code, for wherever it has to travel.
PACKAGE_FOLDERS = [package.__path__[0] for package in (dcae_core, dcae_platform, dcae_storage)]

# What a worker runs, beside its layout and its method.
_ROOTS: list[Chain] = [
    ("dcae_platform", "worker", "work", "run_trial"),
    ("dcae_platform", "data", "dataset", "StoredData"),
    ("dcae_platform", "data", "merged_truth", "merge"),  # The driver runs it for them.
    ("dcae_platform", "data", "held_out", "held_out"),
]
# A trial reaches these too, but they cannot change its weights or its scores.
NOT_LOGIC = (
    # The registries, which name every method and layout. A trial's own are roots.
    *(f"dcae_core.methods.{name}" for name in ("METHODS", "BUILT_IN", "register")),
    "dcae_storage.layouts.registry",
    "dcae_storage.layouts.BUILT_IN",
    # Planning, whose outcome is the config and the data's digest
    "dcae_core.presets",
    "dcae_core.config.BUDGETS",
    *(f"dcae_platform.data.dataset.Data.{name}" for name in ("open", "checked", "label", "notes")),
    *(
        f"dcae_platform.{name}"
        for name in (
            "study",
            "search",
            "identity",
            "plugins",
            "worker.own_metrics",
            "worker.job",
            "placement",
        )
    ),
    # Keeping records, drawing, and moving bytes
    *(
        f"dcae_platform.{name}"
        for name in ("data.label.DataLabel", "records", "versions", "report", "console")
    ),
    *(f"dcae_storage.{name}" for name in ("atomic", "bucket", "locks", "locations", "work", "errors")),
    "dcae_core.errors",
)


def code(layout: type[Layout], method_name: str | None = None) -> Logic:
    """All that bears on the scores of this method's trials. Without one, the part that all methods share."""
    classes: list[type] = [layout, methods.method_class(method_name)] if method_name else [layout]
    return _code(*classes)


def require_code(layout: type[Layout], config: RunConfig, digest: str) -> None:
    """On a worker, before it files a result under the driver's digest."""
    if code(layout, config.method.name).digest != digest:
        raise UsageError(
            f"Its code or its PyTorch ({torch.__version__}) is not the driver's. Install the same on every "
            "node; or, if you have edited the code since the study began, run the command again."
        )


def function_digest(function: FunctionType) -> str:
    return _reach([], function).digest


@functools.cache
def _code(*classes: type) -> Logic:
    logic, version = _reach(_ROOTS, *classes), torch.__version__.partition("+")[0]
    return Logic(short_hash(logic.digest + version), logic.parts | {"PyTorch's version": version})


def _reach(fixed_roots: list[Chain], *defined: type | FunctionType) -> Logic:
    files, roots = dict(_own_files()), list(fixed_roots)
    for each in defined:
        plugin = plugins.of(each)
        files |= dict(plugin.files) if plugin else {}
        module = module_of(plugin.files[0][0]) if plugin else tuple(each.__module__.split("."))
        # A class that a function makes may depend on anything in its file.
        roots.append(module if "." in each.__qualname__ else (*module, each.__name__))
    return _through_cache(files, roots)


class _CachedLogic(Record):
    logic: Logic


def _through_cache(files: Mapping[str, bytes], roots: list[Chain]) -> Logic:
    """Following the names takes seconds, which every command and every worker would spend again."""
    sources = sorted((name, content_hash(source)) for name, source in files.items())
    path = cache_folder() / "code" / f"{short_hash(repr((sources, roots, NOT_LOGIC)))}.json"
    with suppress(OSError):  # A study needs no cache.
        if cached := _CachedLogic.read_if_whole(path):
            return cached.logic
    logic = reach(files, roots, NOT_LOGIC)
    with suppress(OSError):
        _CachedLogic(logic=logic).write(path)
    return logic


@functools.cache
def _own_files() -> dict[str, bytes]:
    """Read all at once, so that an edit during a study is not taken for the code that was imported."""
    return {
        path.relative_to(folder.parent).as_posix(): path.read_bytes()
        for folder in map(Path, PACKAGE_FOLDERS)
        for path in folder.rglob("[!.]*.py")
    }


@functools.cache
def weights_digest(name: str) -> str:
    """Pretrained weights count by their content, whatever they are called."""
    with imagenet.locate(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def key_of(settings: Mapping[str, Any], data: DataLabel, *further: object) -> str:
    """A hash of dotted settings, the data, and anything else that can be written as JSON."""
    if name := settings.get("method.pretrained"):
        settings = {**settings, "method.pretrained": weights_digest(name)}
    return short_hash(json.dumps([settings, data.digest, data.split, *further], sort_keys=True))
