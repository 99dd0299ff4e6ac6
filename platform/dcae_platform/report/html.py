"""report.html: one file that needs no network and runs no script."""

import base64
from typing import Any

import jinja2

from dcae_platform.console import duration
from dcae_platform.records.trial import TrialFolder
from dcae_platform.report import columns, figures, search_figures, table
from dcae_platform.report.summary import Summary, summarise
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_storage.bucket import children

REPORT_FILE = "report.html"
_MAX_PICTURED = 60
_USUAL_PICTURES = ("input", "truth", "prediction", "error")


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dcae_platform.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"embedded": _embedded, "duration": duration}
    return environment.get_template(template).render(values)


def report_page(results: StudyResults, summaries: list[Summary]) -> str:
    plan = results.plan
    shared = {
        "plan": plan,
        "results": results.by_trial,
        "tables": table.tables(results, summaries, full=True),
        "rmse": columns.rmse_column(plan.data),
    }
    if plan.search:
        rerun = _rerun_of(results)
        return render(
            "search.html",
            rerun=table.tables(rerun, summarise(rerun), full=True) if rerun else [],
            history=search_figures.history(results),
            parameters=search_figures.parameters(results),
            **shared,
        )

    def picture(trial_id: str, name: str) -> bytes | None:
        path = TrialFolder.of(results.out, trial_id).pictures / f"{name}.jpg"
        return path.read_bytes() if path.exists() else None

    def own_map(trial_id: str) -> str:
        """The name of the first further map that its method returned."""
        names = (
            path.name.removesuffix(".jpg")
            for path in children(TrialFolder.of(results.out, trial_id).pictures)
        )
        return next((name for name in names if name not in _USUAL_PICTURES), "")

    # Each row is pictured by its first seed that completed, never by its best.
    firsts = (next((cell for cell in row.cells if cell.seed in row.scores), None) for row in summaries)
    return render(
        REPORT_FILE,
        breakdown=table.breakdown(plan, summaries),
        trends=figures.trends(results, summaries),
        intervals=figures.intervals(results, summaries),
        regions=figures.regions(results, summaries),
        sparsification=figures.sparsification(results, summaries),
        curves=figures.curves(results, summaries),
        scales=figures.colour_scales(indoor=plan.data.indoor),
        pictured=[cell for cell in firsts if cell][:_MAX_PICTURED],
        picture=picture,
        own_map=own_map,
        **shared,
    )


def _rerun_of(search: StudyResults) -> StudyResults | None:
    """None until this winner, and not an earlier one, has been run again."""
    folder = search.out / search.plan.rerun_name
    if not (search.plan.search and search.plan.search.winner and (folder / RESULTS_FILE).exists()):
        return None
    rerun = StudyResults.read_if_whole(folder)
    return rerun if rerun and rerun.plan.winner_of == search.plan.search.winner else None


def _embedded(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
