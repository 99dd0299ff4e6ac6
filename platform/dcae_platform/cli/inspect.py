"""`dcae status`, `dcae report` and `dcae ui`: looking at a results folder."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from dcae_core.errors import UsageError
from dcae_platform.cli import shared
from dcae_platform.results.output import resolve_out, studies_in
from dcae_storage.bucket import Location

_PORTS = range(5000, 5100)


def status(out: shared.OutOption = None) -> None:
    """Show which trials are done, running and failed, and why."""
    from dcae_platform.results.status import describe
    from dcae_platform.results.study_folder import study_folders

    _exit_on(_for_each(study_folders(resolve_out(out)), lambda folder: print(describe(folder))))


def report(
    out: shared.OutOption = None,
    latex_columns: Annotated[
        str, typer.Option(help="The columns of table.tex, by their first words: 'RMSE mm,MAE,verdict'.")
    ] = "",
) -> None:
    """Print each study's table, and rebuild its report and exports from results.parquet."""
    from dcae_platform.report.files import require_columns, write_study_files
    from dcae_platform.report.overview import write_overview
    from dcae_platform.report.terminal import print_tables
    from dcae_platform.results.table import RESULTS_FILE, StudyResults, is_outdated
    from dcae_platform.tracking.store import follow_move

    def rebuild(folder: Location) -> None:
        results = StudyResults.read(folder)
        if is_outdated(folder):
            results.write()
        print_tables(results := results.with_files_checked())
        print(f"Report: {write_study_files(results, columns)[0]}")

    folder, columns = resolve_out(out), [name for name in map(str.strip, latex_columns.split(",")) if name]
    require_columns(folder, columns)
    faults = _for_each(studies_in(folder, RESULTS_FILE), rebuild) + _for_each([folder], follow_move)
    print(f"All studies: {write_overview(folder)}", flush=True)
    _exit_on(faults)


def ui(
    out: shared.OutOption = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 5000, or the next that is free.")
    ] = None,
) -> None:
    """Serve MLflow's pages for the results, on loopback."""
    from dcae_platform.tracking.pages import run_pages
    from dcae_platform.tracking.store import require_servable, ui_command

    require_servable(folder := resolve_out(out))
    pages, port = run_pages(folder), _free_port(port)
    command, environment = ui_command(folder, port)
    for name, page in pages.items():
        print(f"{name}: http://127.0.0.1:{port}{page}")
    print("MLflow takes a few seconds to start. Ctrl-C ends it.", flush=True)
    os.execve(command[0], command, environment)


def _free_port(asked: int | None) -> int:
    """On a busy one, the links would open another server's runs."""
    for port in [asked] if asked else _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise UsageError(f"Port {asked or _PORTS[0]} is in use, or not yours to open. Give another --port.")


def _for_each(folders: list[Location], action: Callable[[Location], None]) -> list[str]:
    """The faults. One damaged study does not hold up the others."""
    faults = []
    for folder in folders:
        try:
            action(folder)
        except UsageError as error:
            faults.append(str(error))
    return faults


def _exit_on(faults: list[str]) -> None:
    if faults:
        sys.stdout.flush()
        raise UsageError("\n".join(faults))
