"""The versions of dcae and of the libraries that it computes with."""

import functools
import importlib.metadata
import platform
import subprocess
from contextlib import suppress
from pathlib import Path

_PACKAGES = ("dcae", "torch", "numpy", "scipy", "opencv-python-headless", "pillow", "ray", "optuna", "mlflow")


@functools.cache
def versions() -> dict[str, str]:
    """Of those that are installed. A node may have got dcae with the job, and needs no MLflow."""
    found = {}
    for name in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found | {"python": platform.python_version()}


@functools.cache
def commit() -> str | None:
    """Of the checkout that dcae runs from, with `-dirty` if it has changes. None outside one."""
    checkout = Path(__file__).parents[2]
    if not ((checkout / ".git").exists() and (checkout / "dcae_core").is_dir()):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(
            command, cwd=checkout, capture_output=True, text=True, check=True
        ).stdout.strip()
    except OSError, subprocess.CalledProcessError:
        return None
