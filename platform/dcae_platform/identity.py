"""A trial's identity: a hash of its config, its data and the code that computes it."""

import functools
import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

import dcae_core
import dcae_platform
import dcae_storage
from dcae_core import imagenet
from dcae_core.config import RunConfig
from dcae_platform import plugins
from dcae_platform.data_label import DataLabel

# All our code, for wherever it has to travel.
PACKAGE_FOLDERS = [package.__path__[0] for package in (dcae_core, dcae_platform, dcae_storage)]


@functools.cache
def code_digest() -> str:
    """Covers all that bears on a score. Editing a report or a command leaves finished trials valid."""
    digest = hashlib.sha256(torch.__version__.partition("+")[0].encode())
    here = Path(__file__).parent
    packages = [Path(str(package.__file__)).parent for package in (dcae_core, dcae_storage)]
    paths = [path for root in packages for path in sorted(root.rglob("[!.]*.py"))]
    for path in [*paths, here / "data.py", here / "motion.py"]:
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:16]


@functools.cache
def weights_digest(name: str) -> str:
    """Pretrained weights count by their content, whatever they are called."""
    with imagenet.locate(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def trial_id(config: RunConfig, data: DataLabel) -> str:
    return _identity(config.flat(), data)


def study_key(base: RunConfig, crossed: Collection[str], data: DataLabel, **further: object) -> str:
    """The same for every run of a study, whichever seeds and levels of its factors that run takes."""
    shared = {key: value for key, value in base.flat().items() if key not in (*crossed, "seed")}
    return _identity(shared | further, data)


def _identity(settings: dict[str, Any], data: DataLabel) -> str:
    if name := settings.get("method.pretrained"):
        settings = settings | {"method.pretrained": weights_digest(name)}
    parts = [settings, data.digest, data.split, code_digest()]
    if plugin := plugins.of(settings["method.name"]):
        parts.append(plugin.logic)
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
