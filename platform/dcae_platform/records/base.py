"""The base of the JSON files that a study leaves."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from dcae_core.errors import UsageError
from dcae_storage import atomic
from dcae_storage.bucket import Location

FORMAT_VERSION = 2  # Version 1 has no provenance, and absolute paths in results.parquet.


class Damaged(UsageError):
    pass


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = FORMAT_VERSION

    def write(self, path: Location) -> None:
        atomic.write(path, self.model_dump_json().encode())

    @classmethod
    def migrated(cls, tree: dict[str, Any]) -> dict[str, Any]:
        """From version 1, for a record that needs more than the defaults of its newer fields."""
        return tree

    @classmethod
    def parse(cls, text: bytes, path: Location) -> Self:
        try:
            tree = json.loads(text)
            if tree["version"] > FORMAT_VERSION:
                raise UsageError(f"{path} has format version {tree['version']}. Upgrade dcae to read it.")
            tree = cls.migrated(tree) if tree["version"] < FORMAT_VERSION else tree
            return cls.model_validate(tree | {"version": FORMAT_VERSION})
        except (KeyError, TypeError, ValueError) as error:
            raise Damaged(f"{path} is damaged. Delete it, and run the study's command again.") from error

    @classmethod
    def read(cls, path: Location) -> Self | None:
        """None if there is no such file."""
        try:
            return cls.parse(path.read_bytes(), path)
        except FileNotFoundError:
            return None

    @classmethod
    def read_if_whole(cls, path: Location) -> Self | None:
        """For a record that can be made again."""
        try:
            return cls.read(path)
        except Damaged:
            return None
