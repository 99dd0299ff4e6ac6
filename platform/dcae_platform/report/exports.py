"""A study's tables for spreadsheets, notes and papers. In each, what the user named stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dcae_core.metrics import SCORE_NAMES
from dcae_platform.report.summary import IP_BASIC, UNTRAINED, Summary, across_scenes
from dcae_platform.report.table import TextTable
from dcae_platform.results.table import StudyResults

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau phi chi psi omega"
)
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
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "\N{MINUS SIGN}": "$-$",
    **{unicodedata.lookup(f"GREEK SMALL LETTER {name}"): rf"$\{name}$" for name in _GREEK.split()},
    "λ": r"$\lambda$",  # Unicode spells it otherwise.
    "Δ": r"$\Delta$",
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
            "baseline": summary.base.first.variant if summary.base else None,
            "objective": results.plan.objective.name,
            "change": change.mean if change else None,
            "change_margin": change.margin if change else None,
            "rmse_change_mm": change.mean if change and by_rmse else None,
            "rmse_change_mm_margin": change.margin if change and by_rmse else None,
            "p_holm": comparison.p if comparison else None,
            "verdict": comparison.verdict if comparison else None,
            "more_seeds": comparison.more_seeds if comparison else None,
        }
        for column, name in (("vs_ip_basic", IP_BASIC), ("vs_untrained", UNTRAINED)):
            row[column] = summary.against[name].comparison.verdict if name in summary.against else None
        wide = across_scenes(results, summary)
        wide_change = summary.base and across_scenes(results, summary, summary.base)
        row["scenes_margin"] = wide.margin if wide else None
        row["change_scenes_margin"] = wide_change.margin if wide_change else None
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
    for section, (title, rows) in enumerate(table.sections):
        lines += [line([f"**{escaped(title)}**", *[""] * (len(table.headings) - 1)])] * bool(title)
        for at, row in enumerate(rows):
            bold = (section, at) in table.best
            lines.append(
                line([f"**{text.strip()}**" if bold and text else text for text in map(escaped, row)])
            )
    return "\n".join([*lines, "", escaped(_note(table)), ""])


def _note(table: TextTable) -> str:
    return "The best is in bold. " * bool(table.best) + table.note


def columns_named(table: TextTable, name: str) -> list[int]:
    """Those whose heading begins with these words, in any case."""

    def words(text: str) -> list[str]:
        return text.lower().replace("δ", "delta").replace(",", " ").split()

    wanted = words(name)
    return [at for at, heading in enumerate(table.headings) if words(heading)[: len(wanted)] == wanted]


def with_columns(table: TextTable, names: Sequence[str]) -> TextTable:
    """The rows' names, and then these in their order. A table that has none of them stays whole."""
    if not (found := [at for name in names for at in columns_named(table, name)]):
        return table
    kept = list(dict.fromkeys([0, *found]))
    sections, best = list[tuple[str, list[list[str]]]](), set[tuple[int, int]]()
    for section, (title, rows) in enumerate(table.sections):
        filled = [at for at, row in enumerate(rows) if any(row[each] for each in kept[1:] or kept)]
        best |= {(len(sections), new) for new, at in enumerate(filled) if (section, at) in table.best}
        if filled:
            sections.append((title, [[rows[at][each] for each in kept] for at in filled]))
    return replace(
        table, headings=[table.headings[at] for at in kept], sections=sections, best=frozenset(best)
    )


def as_latex(table: TextTable, label: str) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    def line(texts: Sequence[str], *, bold: bool = False) -> str:
        signed = (re.sub(r"^-(?=\d)", "$-$", escaped(text)) for text in texts)
        return " & ".join(rf"\textbf{{{text}}}" if bold and text else text for text in signed) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escaped(table.caption.removesuffix('.'))}. {escaped(_note(table))}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_:-]+', '-', label)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
        r"\toprule",
        line(table.headings),
    ]
    for section, (title, rows) in enumerate(table.sections):
        lines.append(r"\midrule")
        lines += [rf"\multicolumn{{{len(table.headings)}}}{{l}}{{\emph{{{escaped(title)}}}}} \\"] * bool(
            title
        )
        lines += [line(row, bold=(section, at) in table.best) for at, row in enumerate(rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table*}", ""])
