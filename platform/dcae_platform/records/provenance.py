"""Where a result came from."""

from pydantic import BaseModel, Field

from dcae_platform.data.label import DataLabel
from dcae_platform.records.base import Record
from dcae_storage.bucket import Location


class Provenance(BaseModel, frozen=True):
    code: str  # The digest of the logic that ran
    commit: str | None
    versions: dict[str, str]
    command: str
    started: str  # When that command began, in UTC
    data: DataLabel
    data_path: str | None  # As --data named it; None for the built-in scenes
    pretrained: str | None = None  # The digest of its ImageNet weights
    plugin: dict[str, str] = Field(default_factory=dict)  # The user's source files, by relative path


class CodeRecord(Record):
    """What a code digest stands for, so that a later run can say what has changed."""

    parts: dict[str, str]

    @staticmethod
    def path(out: Location, digest: str) -> Location:
        return out / "manifests" / "code" / f"{digest}.json"
