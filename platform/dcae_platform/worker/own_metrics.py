"""The user's own metrics. Their source travels with each job, as a method's does."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from dcae_core.errors import UsageError, unknown
from dcae_core.metrics import CONFIDENCE_NAMES, Metric
from dcae_platform import identity, plugins
from dcae_platform.results.table import COLUMNS

Function = Callable[..., float | None]


@dataclass(frozen=True)
class OwnMetric:
    name: str
    digest: str  # Of its logic. A stored value with another is computed again.
    plugin: plugins.Plugin

    @classmethod
    def of(cls, function: Function) -> OwnMetric:
        if not (
            inspect.isfunction(function)
            and function.__qualname__.isidentifier()
            and (plugin := plugins.of(function))
        ):
            raise UsageError(
                f"The metric {function!r} must be a function at the top level of a .py file of yours."
            )
        if function.__name__ in (*COLUMNS, *CONFIDENCE_NAMES):
            raise UsageError(
                f"The results already have a column {function.__name__}. Give your metric another name."
            )
        return cls(function.__name__, identity.function_digest(function), plugin)

    def load(self) -> Metric:
        return Metric(self.name, getattr(self.plugin.install(), self.name))


def named(given: Iterable[str]) -> list[Function]:
    """From `--metric FILE.py:FUNCTION`."""
    found: list[Function] = []
    for file, _, name in (each.rpartition(":") for each in given):
        if not file.endswith(".py"):
            raise UsageError("Write --metric as FILE.py:FUNCTION.")
        functions = dict(inspect.getmembers(plugins.load(Path(file)), inspect.isfunction))
        if name not in functions:
            raise unknown(f"function in {file}", name, functions)
        found.append(functions[name])
    return found
