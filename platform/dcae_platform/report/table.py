"""The study's table, as text that the terminal and the page both show."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table

from dcae_platform.console import console
from dcae_platform.plan import Plan
from dcae_platform.report.statistics import Summary, summarise
from dcae_platform.results import StudyResults


@dataclass(frozen=True)
class Column:
    heading: str
    score: str
    digits: int = 0
    interval: bool = False


HEADLINE = [Column("RMSE mm", "rmse_mm", interval=True), Column("MAE mm", "mae_mm", interval=True)]
ON_AND_OFF = [Column("RMSE on input", "on_input_rmse_mm"), Column("RMSE off input", "off_input_rmse_mm")]
FURTHER = [
    Column("iRMSE 1/km", "irmse_per_km", 2),
    Column("iMAE 1/km", "imae_per_km", 2),
    Column("REL", "rel", 4),
    Column("δ<1.25", "delta1", 4),
]
_WIDE = 110


@dataclass(frozen=True)
class TextTable:
    headings: list[str]
    sections: list[tuple[str, list[list[str]]]]  # A title and its rows


def tabulate(plan: Plan, summaries: Sequence[Summary], columns: Sequence[Column]) -> TextTable:
    compared = any(summary.rmse_change_mm for summary in summaries)
    flagged = any(summary.flags for summary in summaries)

    def row(summary: Summary) -> list[str]:
        cell, change = summary.first, summary.rmse_change_mm
        texts = [
            cell.label if cell.reference else cell.variant,
            "" if cell.reference else str(len(summary.scores)),
        ]
        for column in columns:
            value = summary.of(column.score)
            if value is None:
                texts.append("")
            else:
                texts.append(
                    value.text(column.digits) if column.interval else f"{value.mean:,.{column.digits}f}"
                )
        return texts + [change.text(sign="+") if change else ""] * compared + [summary.flags] * flagged

    headings = ["variant", "seeds", *(column.heading for column in columns)]
    headings += [f"RMSE vs {plan.baseline}"] * compared + ["flags"] * flagged
    by_section = itertools.groupby(summaries, lambda s: "no training" if s.first.reference else s.first.group)
    return TextTable(headings, [(title, [row(summary) for summary in rows]) for title, rows in by_section])


def footnote(plan: Plan) -> str:
    seeds = len({cell.seed for cell in plan.trials})
    text = "Ground truth was used for scoring only."
    if seeds == 1:
        return f"One seed, so no interval. {text}"
    return (
        "± is a 95% t interval over seeds. Differences are paired by seed, and not corrected for the number "
        f"of comparisons. {text}"
    )


def print_table(results: StudyResults, *, stderr: bool = False) -> None:
    terminal, plan = console(stderr=stderr), results.plan
    text = tabulate(plan, summarise(results), HEADLINE + ON_AND_OFF * (terminal.width >= _WIDE))
    table = Table(box=box.SIMPLE_HEAD)
    for heading in text.headings:
        table.add_column(
            heading, justify="left" if heading in ("variant", "flags") else "right", overflow="fold"
        )
    for title, rows in text.sections:
        if title:
            table.add_row(title, style="bold")
        for label, *values in rows:
            table.add_row("  " * bool(title) + label, *values)
    terminal.print(f"\n{plan.name} on {plan.data}\nBudget {plan.budget}")
    terminal.print(table)
    terminal.print(footnote(plan))
