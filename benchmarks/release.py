"""The plain side of every comparison is the code of release 0.1.0, with its own benchmarks/plain.py.

That way a layer that has become quicker counts for us alone. This module imports nothing of dcae.
"""

import functools
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

COMMIT = "3400b95"
_FOLDERS = (".", "platform", "storage", "benchmarks")


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    scratch, here = tempfile.TemporaryDirectory(prefix="dcae-release-"), Path(__file__).parents[1]
    archive = subprocess.run(["git", "archive", COMMIT], cwd=here, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch.name, filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", scratch.name], check=True)
    return scratch


def checkout() -> Path:
    """A folder with that commit's files, which goes when this process ends."""
    return Path(_scratch().name)


def environment() -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(str(checkout() / folder) for folder in _FOLDERS)}


def process(*, ours: bool) -> ProcessPoolExecutor:
    """One worker, which imports dcae from this folder or from the release."""
    if ours:
        return ProcessPoolExecutor(1, get_context("spawn"))
    return ProcessPoolExecutor(1, get_context("spawn"), _enter, (checkout(),))


def _enter(root: Path) -> None:
    assert "dcae_core" not in sys.modules, "The main script imports dcae at its top."
    sys.path[1:1] = [str(root / folder) for folder in _FOLDERS]  # Behind this script's own folder
    os.environ["DCAE_CACHE"] = str(root / "cache")
