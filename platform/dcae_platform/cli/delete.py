"""`dcae delete`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated

import typer

from dcae_core.errors import UsageError
from dcae_platform.cli import shared
from dcae_platform.results.output import resolve_out
from dcae_storage.bucket import Location, children, remove, size_of


def delete(
    names: Annotated[list[str] | None, typer.Argument(help="Names of studies, or ids of trials.")] = None,
    out: shared.OutOption = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="Earlier tables, and the trials that no current table uses.")
    ] = False,
    cache: Annotated[bool, typer.Option("--cache", help="This machine's frame cache.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete studies or trials, or free the disk. It first lists what it will remove."""
    from dcae_platform.run.deletion import planned
    from dcae_storage.locations import cache_folder

    if not (names or unused or cache):
        raise UsageError("Name the studies or trials to delete, or give --unused or --cache.")
    cached = [*children(cache_folder() / "frames"), *children(cache_folder() / "single-frames")]
    packs = [path for path in cached if cache and path.suffix != ".lock"]
    with (
        planned(resolve_out(out), names or [], unused=unused)
        if names or unused
        else nullcontext() as deletion
    ):
        paths = [*(deletion.paths if deletion else []), *packs]
        if not (paths or (deletion and deletion.edited)):
            return print("There is nothing to remove.")
        total = _list(paths)
        if deletion and deletion.runs and deletion.runs.ids:
            print(f"MLflow's runs of these are deleted too: {len(deletion.runs.ids):,}.")
        if deletion and deletion.edited:
            print(f"These studies lose rows: {', '.join(folder.name for folder in deletion.edited)}.")
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove {total}?"))):
            return print(f"Nothing was removed. With --yes, this frees {total}.")
        if deletion:
            deletion.carry_out()
    for path in packs:
        remove(path)
    return print(f"Removed {total}.")


def _list(paths: Sequence[Location]) -> str:
    """Print them with their sizes, and return the total."""
    from rich.filesize import decimal

    sizes = [size_of(path) for path in paths]
    for path, size in zip(paths, sizes, strict=True):
        print(f"{decimal(size):>10}  {path}")
    return decimal(sum(sizes))
