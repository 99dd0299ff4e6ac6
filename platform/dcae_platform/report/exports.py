"""A study's tables for spreadsheets, notes and papers. In each, what the user named stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from dcae_core.metrics import SCORE_NAMES
from dcae_platform.report.summary import Summary
from dcae_platform.report.table import TextTable
from dcae_platform.results.table import StudyResults

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's \\, these would be read as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "δ": r"$\delta$",
    "η": r"$\eta$",
    "\N{GREEK SMALL LETTER GAMMA}": r"$\gamma$",
    "\n": " ",
    "\r": " ",
}


def records(results: StudyResults, summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """A row of plain values for each row of the main table. A margin is half of the 95% interval."""
    varied = dict.fromkeys(key for cell in results.plan.trials for key in cell.factors | cell.sampled)
    rows, by_rmse, further = [], results.plan.objective.name == "rmse_mm", results.further_scores
    for summary in summaries:
        cell, comparison = summary.first, summary.comparison
        change = comparison.change if comparison else None
        row: dict[str, Any] = {"study": results.plan.name, "variant": cell.variant}
        row |= {key: (cell.factors | cell.sampled).get(key) for key in varied}
        row |= {
            "reference": cell.reference,
            "origin": cell.origin,
            "trials": len(summary.cells),
            "complete": len(summary.scores),
        }
        row |= {
            "supervision": cell.supervision,
            "inputs": cell.inputs,
            "parameters": summary.parameters,
            "latency_ms": summary.latency_ms,
            "flags": summary.flags,
            "baseline": summary.base,
            "objective": results.plan.objective.name,
            "change": change.mean if change else None,
            "change_margin": change.margin if change else None,
            "rmse_change_mm": change.mean if change and by_rmse else None,
            "rmse_change_mm_margin": change.margin if change and by_rmse else None,
            "p_holm": comparison.p if comparison else None,
            "verdict": comparison.verdict if comparison else None,
        }
        for name in (*SCORE_NAMES, *further):
            value = summary.of(name)
            row |= {name: value.mean if value else None, f"{name}_margin": value.margin if value else None}
        rows.append(row | results.plan.data.columns())
    return rows


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    buffer = io.StringIO()
    for values in (list(rows[0]), *(row.values() for row in rows)):
        csv.writer(buffer).writerow(
            f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value
            for value in values
        )
    return buffer.getvalue()


def as_markdown(table: TextTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.splitlines()))

    def line(texts: Sequence[str]) -> str:
        return f"| {' | '.join(texts)} |"

    lines = [escaped(table.caption), "", line([escaped(heading) for heading in table.headings])]
    lines.append(line(["--:" if numeric else ":--" for numeric in table.numeric]))
    for title, rows in table.sections:
        lines += [line([f"**{escaped(title)}**", *[""] * (len(table.headings) - 1)])] * bool(title)
        lines += [line([escaped(text) for text in row]) for row in rows]
    return "\n".join([*lines, "", escaped(table.note), ""])


def as_latex(table: TextTable) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    def line(texts: Sequence[str]) -> str:
        signed = (re.sub(r"^-(?=\d)", "$-$", escaped(text)) for text in texts)
        return " & ".join(signed) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escaped(table.caption.removesuffix('.'))}. {escaped(table.note)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
        r"\toprule",
        line(table.headings),
    ]
    for title, rows in table.sections:
        lines.append(r"\midrule")
        lines += [rf"\multicolumn{{{len(table.headings)}}}{{l}}{{\emph{{{escaped(title)}}}}} \\"] * bool(
            title
        )
        lines += map(line, rows)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table*}", ""])
