"""The base of every config: frozen, validated, and changed only by dotted key."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from dcae_core.errors import UsageError, unknown


class Settings(BaseModel):
    # Defaults are validated too, so that a default of 1 and a given 1.0 dump, and hash, alike.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    def flat(self) -> dict[str, Any]:
        """Every value under its dotted key."""
        return _flatten(self.model_dump(mode="json"))

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A validated copy with values replaced, such as `{"method.guidance.weight": 0}`.

        A whole part may be given as its config, as in `{"method": MyConfig()}`. Other keys then change that.
        """
        parts = {key: value for key, value in changes.items() if isinstance(value, Settings)}
        tree = self.model_dump() | {key: part.model_dump() for key, part in parts.items()}
        known = _flatten(tree)
        for key, value in changes.items():
            if key in parts:
                continue
            if key not in known:
                raise unknown("setting", key, known)
            *parents, leaf = key.split(".")
            branch = tree
            for parent in parents:
                branch = branch[parent]
            branch[leaf] = value
        return self.parsed(tree)

    @classmethod
    def parsed(cls, tree: object) -> Self:
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"])) or "settings"
            given = "" if isinstance(problem["input"], dict) else f" {problem['input']!r}"
            reason = problem["msg"].removeprefix("Value error, ")
            raise UsageError(f"Bad value{given} for {key}: {reason}.") from error


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
