"""A study's tables on the terminal."""

from rich import box
from rich.table import Table

from dcae_platform.console import console
from dcae_platform.report.findings import findings
from dcae_platform.report.summary import summarise
from dcae_platform.report.table import tables
from dcae_platform.results.table import StudyResults

_NARROW = 110
_SPARED_IF_NARROW = ("MAE mm", "δ1", "p", "inputs", "parameters", "seeds needed")


def print_tables(results: StudyResults, *, stderr: bool = False) -> None:
    terminal = console(stderr=stderr)
    summaries = summarise(results)
    for text in tables(results, summaries, full=False):
        spared = _SPARED_IF_NARROW if terminal.width < _NARROW else ()
        shown = [at for at, heading in enumerate(text.headings) if heading not in spared]
        table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False)
        for at in shown:
            # Words may wrap, but a number split over two lines would read as two.
            widest = max(len(row[at]) for _, rows in text.sections for row in rows)
            longest_word = max(map(len, text.headings[at].split()))
            if text.numeric[at]:
                width = max(widest, longest_word) if spared else None
                table.add_column(text.headings[at], justify="right", width=width, min_width=widest)
            else:
                table.add_column(text.headings[at], overflow="fold")
        for title, rows in text.sections:
            if title:
                table.add_row(title, style="bold")
            for row in rows:
                table.add_row("  " * bool(title) + row[0], *(row[at] for at in shown[1:]))
        terminal.print(f"\n{text.caption}\n")
        terminal.print(table)
        terminal.print(f"\n{text.note}")
    if sentences := findings(results, summaries):
        terminal.print("", *sentences, sep="\n")
