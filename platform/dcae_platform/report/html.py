"""report.html: one file that needs no network and runs no script."""

import base64
from typing import Any

import jinja2

from dcae_platform.plan import short_key
from dcae_platform.report import figures, importance, layout, table
from dcae_platform.report.canvas import Plot
from dcae_platform.report.findings import findings
from dcae_platform.report.gallery import gallery
from dcae_platform.report.summary import Summary, summarise
from dcae_platform.report.trial_table import trial_table
from dcae_platform.results.table import RESULTS_FILE, StudyResults

REPORT_FILE = "report.html"


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dcae_platform.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"embedded": _embedded, "parts": layout.parts}
    return environment.get_template(template).render(values)


def report_page(results: StudyResults, summaries: list[Summary], plots: dict[str, Plot]) -> str:
    plan = results.plan
    shared = {
        "plan": plan,
        "tables": table.tables(results, summaries, full=True),
        "plots": plots,
        "trials": trial_table(results),
    }
    if plan.search:
        rerun = _rerun_of(results)
        complete = [cell.sampled for cell in plan.trials if results.by_trial[cell.trial_id].scores]
        settled = importance.settled([cell.sampled for cell in plan.trials], complete)
        return render(
            "search.html",
            findings=findings(rerun, summarise(rerun)) if rerun else [],
            rerun=table.tables(rerun, summarise(rerun), full=True) if rerun else [],
            complete=len(complete),
            settled=list(map(short_key, settled)),
            **shared,
        )
    return render(
        REPORT_FILE,
        findings=findings(results, summaries),
        breakdown=table.breakdown(plan, summaries),
        curves=[name for name in plots if name.startswith(figures.CURVE)],
        scales=figures.colour_scales(indoor=plan.data.indoor),
        gallery=gallery(results, summaries),
        **shared,
    )


def _rerun_of(search: StudyResults) -> StudyResults | None:
    """None until this winner, and not an earlier one, has been run again."""
    folder = search.out / search.plan.rerun_name
    if not (search.plan.search and search.plan.search.winner and (folder / RESULTS_FILE).exists()):
        return None
    rerun = StudyResults.read_if_whole(folder)
    return rerun if rerun and rerun.plan.winner_of == search.plan.search.winner else None


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
