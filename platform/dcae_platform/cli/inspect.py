"""`dcae status`, `dcae report` and `dcae ui`: looking at a results folder."""

import os
from typing import Annotated

import typer

from dcae_platform.cli import shared
from dcae_platform.output import resolve_out, studies_in


def status(out: shared.OutOption = None) -> None:
    """Show which trials are done, running and failed, and why."""
    from dcae_platform.plan import FILE_NAME
    from dcae_platform.status import describe

    for folder in studies_in(resolve_out(out), FILE_NAME):
        print(describe(folder))


def report(out: shared.OutOption = None) -> None:
    """Print each study's table, and rebuild its report and exports from results.parquet."""
    from dcae_platform.report.files import write_study_files
    from dcae_platform.report.overview import write_overview
    from dcae_platform.report.terminal import print_tables
    from dcae_platform.results import RESULTS_FILE, StudyResults

    for folder in studies_in(resolve_out(out), RESULTS_FILE):
        results = StudyResults.read(folder)
        print_tables(results)
        print(f"Report: {write_study_files(results)[0]}")
    print(f"All studies: {write_overview(resolve_out(out))}")


def ui(out: shared.OutOption = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow's pages for the results, on loopback."""
    from dcae_platform.tracking.store import run_pages, ui_command

    folder = resolve_out(out)
    command, environment = ui_command(folder, port)
    for name, page in run_pages(folder).items():
        print(f"{name}: http://127.0.0.1:{port}{page}")
    print("MLflow takes a few seconds to start. Ctrl-C ends it.", flush=True)
    os.execve(command[0], command, environment)
