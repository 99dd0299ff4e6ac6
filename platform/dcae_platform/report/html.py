"""report.html: one file that needs no network and runs no script."""

import base64
from pathlib import Path

import jinja2

from dcae_platform.console import duration
from dcae_platform.report import figures, table
from dcae_platform.report.statistics import summarise
from dcae_platform.results import StudyResults
from dcae_platform.trial import TrialFolder
from dcae_storage.atomic import atomic_path

REPORT_FILE = "report.html"
_MAX_PICTURED = 40


def write_report(results: StudyResults) -> Path:
    plan, summaries = results.plan, summarise(results)
    # Each row is pictured by its first seed that completed, never by its best.
    firsts = (next((cell for cell in row.cells if cell.seed in row.scores), None) for row in summaries)
    pictured = [cell for cell in firsts if cell][:_MAX_PICTURED]

    def picture(trial_id: str, name: str) -> str | None:
        path = TrialFolder.of(results.out, trial_id).pictures / f"{name}.jpg"
        return _embedded(path.read_bytes(), "jpeg") if path.exists() else None

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dcae_platform.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template(REPORT_FILE).render(
        plan=plan,
        results=results.by_trial,
        table=table.tabulate(plan, summaries, table.HEADLINE + table.ON_AND_OFF + table.FURTHER),
        footnote=table.footnote(plan),
        intervals=_embedded(figures.intervals(results, summaries)),
        validation=_embedded(figures.curves(results, summaries, "curve/rmse_mm", "RMSE mm")),
        loss=_embedded(figures.curves(results, summaries, "loss/depth", "depth loss")),
        scales=_embedded(figures.colour_scales()),
        pictured=pictured,
        picture=picture,
        duration=duration,
    )
    path = results.folder / REPORT_FILE
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path


def _embedded(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
