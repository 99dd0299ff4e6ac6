"""A study's tables on the terminal."""

from rich import box
from rich.table import Table

from dcae_platform.console import console
from dcae_platform.report.summary import summarise
from dcae_platform.report.table import tables
from dcae_platform.results import StudyResults


def print_tables(results: StudyResults, *, stderr: bool = False) -> None:
    terminal = console(stderr=stderr)
    for text in tables(results, summarise(results), full=False):
        table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
        for heading, numeric in zip(text.headings, text.numeric, strict=True):
            table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
        for title, rows in text.sections:
            if title:
                table.add_row(title, style="bold")
            for label, *values in rows:
                table.add_row("  " * bool(title) + label, *values)
        terminal.print(f"\n{text.caption}")
        terminal.print(table)
        terminal.print(text.note)
