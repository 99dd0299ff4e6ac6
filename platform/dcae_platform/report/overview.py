"""index.html: the studies of one results folder side by side. Only like is ranked with like."""

import json

from dcae_core.errors import UsageError
from dcae_platform.output import holding
from dcae_platform.plan import Plan, short_key
from dcae_platform.report import columns
from dcae_platform.report.html import render
from dcae_platform.report.summary import Summary, summarise
from dcae_platform.report.table import Row, TextTable, score_text
from dcae_platform.results import RESULTS_FILE, StudyResults
from dcae_storage import atomic
from dcae_storage.bucket import Location

OVERVIEW_FILE = "index.html"
_NOTE = (
    "In the order of the mean RMSE. That order is no verdict: studies may differ in their seeds, and the "
    "best of many rows is partly luck. Rows that several studies share stand once."
)


def write_overview(out: Location) -> Location:
    studies, unreadable = [], []
    protocols: dict[tuple[str, str], dict[tuple[str, ...], list[tuple[Plan, Summary]]]] = {}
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
        for row in [] if plan.search else summaries:
            labels = "Trained on ground truth" if "ground truth" in row.first.supervision else "Label-free"
            protocol = (
                plan.data.digest,
                f"{labels}, on {plan.data}{_thinning(results, row)}. Budget{plan.budget.partition(':')[2]}.",
            )
            protocols.setdefault(protocol, {}).setdefault(row.trial_ids, []).append((plan, row))

    tables = [
        TextTable.of(caption, {"": [_row(uses) for uses in sorted(rows.values(), key=_error_mm)]}, _NOTE)
        for (_, caption), rows in sorted(protocols.items(), key=lambda item: -len(item[1]))
    ]
    page = render(OVERVIEW_FILE, studies=studies, tables=tables, unreadable=unreadable)
    atomic.write(out / OVERVIEW_FILE, page.encode())
    return out / OVERVIEW_FILE


def _thinning(results: StudyResults, row: Summary) -> str:
    scoring = json.loads(results.by_trial[row.first.trial_id].config).get("evaluation", {})
    whole = {"kept_share": 1, "scan_lines": 64}
    return "".join(
        f", {short_key(key)}={scoring[key]}" for key in whole if scoring.get(key, whole[key]) != whole[key]
    )


def _error_mm(uses: list[tuple[Plan, Summary]]) -> float:
    value = uses[0][1].of("rmse_mm")
    return value.mean if value else float("inf")


def _row(uses: list[tuple[Plan, Summary]]) -> Row:
    plan, summary = uses[0]
    cell = summary.first
    studies = (p.name + f" (as {row.first.variant})" * (row.first.variant != cell.variant) for p, row in uses)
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
