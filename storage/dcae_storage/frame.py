"""A frame as a layout finds it."""

import posixpath
from dataclasses import dataclass

from dcae_storage.names import INPUT_FOLDERS


@dataclass(frozen=True, slots=True)
class Frame:
    """Its files are POSIX paths, relative to the data set's folder."""

    sparse: str
    truth: str | None = None
    image: str | None = None
    split: str = ""  # train, val or test. Frames without one are split by drive.
    drive: str = ""  # One recording. Its frames show one scene, so a split never parts them.
    camera: int = 0
    number: int | None = None  # Its place in time. By default, that of its name among the drive's.
    block: str = ""  # The part of its drive that it is in, where a split had to cut that

    @property
    def name(self) -> str:
        """Its input's path, without the suffix and without a first folder such as sparse."""
        return name_of(self.sparse)


def name_of(sparse: str) -> str:
    first, slash, rest = (path := posixpath.splitext(sparse)[0]).partition("/")
    return rest if slash and first.lower() in INPUT_FOLDERS else path
