"""All that is written from a study's results."""

from collections.abc import Sequence

from dcae_core.errors import unknown
from dcae_platform.report import exports, figures, search_figures
from dcae_platform.report.html import REPORT_FILE, report_page
from dcae_platform.report.overview import write_overview
from dcae_platform.report.summary import summarise
from dcae_platform.report.table import tables
from dcae_platform.results.figure_files import write_figures
from dcae_platform.results.output import studies_in
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_storage import atomic
from dcae_storage.bucket import Location


def write_reports(results: StudyResults) -> list[Location]:
    """The study's own files, which are returned, and the page that compares it with the others."""
    paths = write_study_files(results)
    write_overview(results.out)
    return paths


def write_study_files(results: StudyResults, latex_columns: Sequence[str] = ()) -> list[Location]:
    """The page, and then the exports. The figures are written too, but not returned."""
    summaries = summarise(results)
    texts = tables(results, summaries, full=True)
    plots = search_figures.plots(results) if results.plan.search else figures.plots(results, summaries)
    latex = [exports.as_latex(exports.with_columns(texts[0], latex_columns), results.plan.name)]
    latex += [exports.as_latex(text, f"{results.plan.name}:{at}") for at, text in enumerate(texts[1:], 2)]
    contents = {
        REPORT_FILE: report_page(results, summaries, plots).encode(),
        # Excel takes a file without the byte-order mark for Latin-1.
        "table.csv": exports.as_csv(exports.records(results, summaries)).encode("utf-8-sig"),
        "table.md": "\n".join(map(exports.as_markdown, texts)).encode(),
        "table.tex": "\n".join(latex).encode(),
    }
    for name, content in contents.items():
        atomic.write(results.folder / name, content)
    write_figures(
        results.folder,
        {f"{name}.svg": plot.svg for name, plot in plots.items()}
        | {f"{name}.pdf": plot.pdf for name, plot in plots.items()},
    )
    return [results.folder / name for name in contents]


def require_columns(out: Location, names: Sequence[str]) -> None:
    """Refuse a name that fits a column of no study's main table."""
    if not names:
        return
    studies = filter(None, map(StudyResults.read_if_whole, studies_in(out, RESULTS_FILE)))
    texts = [tables(results, summarise(results), full=True)[0] for results in studies]
    for name in names:
        if texts and not any(exports.columns_named(text, name) for text in texts):
            raise unknown("column", name, {heading for text in texts for heading in text.headings})
