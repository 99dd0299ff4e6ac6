"""`dcae methods` and `dcae settings`: what there is to choose from."""

import ast
import inspect
import itertools
import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal, get_args, get_origin

import typer

from dcae_platform.cli import shared

if TYPE_CHECKING:
    from dcae_core.settings import Settings


def methods(plugin: shared.PluginOption = None) -> None:
    """List the methods, with what each learns from and needs at inference."""
    import torch

    from dcae_core import methods, presets
    from dcae_platform import plugins

    if plugin:
        plugins.load(plugin)
    rows = []
    for name in presets.names():
        config = presets.named(name)
        with torch.device("meta" if config.method.name in methods.BUILT_IN else "cpu"):
            count = methods.build(config.method).parameter_count()
        form = "reconstruction" * config.method.reconstruction
        rows.append([name, config.supervision, config.method.inputs, f"{count:,}" if count else "", form])
    print_rows(["method", "learns from", "inference needs", "parameters", ""], rows)


def settings(
    method: Annotated[str, typer.Argument(help="A name from dcae methods.")],
    budget: Annotated[str, typer.Option(help="The budget whose values to show.")] = "quick",
    plugin: shared.PluginOption = None,
) -> None:
    """List every key that --set takes for a method, with its default and its meaning."""
    from dcae_core import presets
    from dcae_platform import plugins

    if plugin:
        plugins.load(plugin)
    print_rows(["key", "default", "meaning"], described(presets.named(method).with_budget(budget)))


def described(part: Settings, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    from dcae_core.settings import Settings

    meanings, values = _meanings(type(part)), part.model_dump(mode="json")
    for name, field in type(part).model_fields.items():
        if isinstance(value := getattr(part, name), Settings):
            yield from described(value, f"{prefix}{name}.")
        elif prefix + name != "method.name":
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            listed = f" One of: {', '.join(map(str, choices))}." if choices else ""
            shown = value if isinstance(value, str) else json.dumps(values[name])
            yield prefix + name, shown, ((field.description or meanings.get(name, "")) + listed).strip()


def _meanings(kind: type) -> dict[str, str]:
    """The docstrings under its fields. pydantic can read those too, but then does so at every import."""
    found = {}
    for each in (each for each in reversed(kind.__mro__) if not each.__module__.startswith("pydantic")):
        with suppress(OSError, TypeError):  # It has no source.
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(each))).body
            for pair in itertools.pairwise(getattr(definition, "body", [])):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.table import Table

    from dcae_platform.console import console

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, heading in enumerate(headings):
        table.add_column(heading, no_wrap=at == 0, justify="right" if heading == "parameters" else "left")
    for row in rows:
        table.add_row(*row)
    console().print(table)
