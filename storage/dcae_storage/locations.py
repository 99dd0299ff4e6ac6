"""Where our files live, apart from data and results."""

import hashlib
import os
from pathlib import Path

from dcae_storage.bucket import Location


def cache_folder() -> Path:
    """`DCAE_CACHE`, or `dcae` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "dcae"
    return Path(os.environ.get("DCAE_CACHE") or default).expanduser().resolve()


def path_key(path: Location) -> str:
    """A short file name that stands for a path."""
    return hashlib.sha256(os.fsencode(str(path))).hexdigest()[:16]


def kept_folder() -> Path:
    """For what cannot be made again, and has no place beside read-only data."""
    return (Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "dcae").expanduser().resolve()
