"""index.html: the studies of one results folder side by side. Only like is ranked with like."""

import itertools
import json
from dataclasses import dataclass

from dcae_core.errors import UsageError
from dcae_platform.plan import Cell
from dcae_platform.report import columns
from dcae_platform.report.html import render
from dcae_platform.report.summary import Summary, summarise, thinning
from dcae_platform.report.table import Row, TextTable, score_text
from dcae_platform.results.output import holding
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_storage import atomic
from dcae_storage.bucket import Location

OVERVIEW_FILE = "index.html"
_MARKS = (b"<title>Studies</title>", b"<h2>Rows of all studies, by protocol</h2>")  # Of a page that we wrote
_NOTE = (
    "In the order of the mean RMSE. That order is no verdict: studies may differ in their seeds, and the "
    "best of many rows is partly luck. Rows that several studies share stand once."
)


@dataclass(frozen=True)
class _Use:
    results: StudyResults
    row: Summary

    @property
    def code(self) -> tuple[str, str]:
        """Its method, and the digest of the code that ran it."""
        result = self.results.by_trial[self.row.first.trial_id]
        method = json.loads(result.config).get("method", {}).get("name", "")
        return method, result.provenance.code if result.provenance else "not recorded"


def write_overview(out: Location) -> Location:
    studies, unreadable = [], []
    protocols: dict[tuple[str, str], dict[tuple[str, ...], list[_Use]]] = {}
    for folder in holding(out, RESULTS_FILE):
        try:
            results = StudyResults.read(folder)
        except UsageError as error:  # One damaged study must not end another's command.
            unreadable.append(str(error))
            continue
        plan, summaries = results.plan, summarise(results)
        verdicts = [row.comparison.verdict for row in summaries if row.comparison]
        studies.append(
            (folder.name, plan, ", ".join(f"{verdicts.count(v)} {v}" for v in sorted(set(verdicts))))
        )
        usual = _precision(results, [cell for cell in plan.trials if not cell.model_id])
        for row in [] if plan.search else [row for row in summaries if not row.first.origin]:
            labels = "Trained on ground truth" if "ground truth" in row.first.supervision else "Unsupervised"
            precision = usual if row.first.reference or row.first.model_id else _precision(results, row.cells)
            budget = ", in ".join(filter(None, [plan.budget.partition(":")[2], precision]))
            thinner = "".join(f", {key}={value}" for key, value in thinning(results, row))
            caption = f"{labels}, on {plan.data_text}{thinner}. Budget{budget}. "
            caption += f"Code {plan.code or 'not recorded'}."
            protocols.setdefault((plan.data.digest, caption), {}).setdefault(row.trial_ids, []).append(
                _Use(results, row)
            )

    tables = [
        _table(caption, list(rows.values()))
        for (_, caption), rows in sorted(protocols.items(), key=lambda item: -len(item[1]))
    ]
    page, path = render(OVERVIEW_FILE, studies=studies, tables=tables, unreadable=unreadable), _free_path(out)
    atomic.write(path, page.encode())
    return path


def _free_path(out: Location) -> Location:
    """Beside a page of the user's own, under another name."""
    for path in (out / f"{'dcae-' * count}{OVERVIEW_FILE}" for count in itertools.count()):
        if not path.exists() or (not path.is_dir() and all(mark in path.read_bytes() for mark in _MARKS)):
            break
    return path


def _precision(results: StudyResults, cells: list[Cell]) -> str:
    return " and ".join(sorted({results.by_trial[cell.trial_id].precision or "" for cell in cells} - {""}))


def _table(caption: str, rows: list[list[_Use]]) -> TextTable:
    rows, codes = sorted(rows, key=_error_mm), {uses[0].code for uses in rows}
    if len(codes) == len(dict(codes)):
        return TextTable.of(caption, {"": [_row(uses) for uses in rows]}, _NOTE)
    texts = [_row(uses) | {"code": " ".join(uses[0].code)} for uses in rows]
    return TextTable.of(caption, {"": texts}, f"{_NOTE} A method's code has changed between these rows.")


def _error_mm(uses: list[_Use]) -> float:
    value = uses[0].row.of("rmse_mm")
    return value.mean if value else float("inf")


def _row(uses: list[_Use]) -> Row:
    plan, summary = uses[0].results.plan, uses[0].row
    cell = summary.first
    studies = (
        use.results.plan.name + f" (as {use.row.first.variant})" * (use.row.first.variant != cell.variant)
        for use in uses
    )
    return {
        "variant": ", ".join(filter(None, [cell.variant, cell.group])),
        "seeds": "" if cell.reference else str(len(summary.scores)),
        **{
            column.heading: score_text(column, summary.of(column.score))
            for column in columns.headline(plan.data)
        },
        "supervision": cell.supervision,
        "inputs": cell.inputs,
        "studies": ", ".join(dict.fromkeys(studies)),
        "flags": summary.flags,
    }
