"""All that is written from a study's results."""

from dcae_platform.report import exports
from dcae_platform.report.html import REPORT_FILE, report_page
from dcae_platform.report.overview import write_overview
from dcae_platform.report.summary import summarise
from dcae_platform.report.table import tables
from dcae_platform.results.table import StudyResults
from dcae_storage import atomic
from dcae_storage.bucket import Location


def write_reports(results: StudyResults) -> list[Location]:
    """The study's own files, which are returned, and the page that compares it with the others."""
    paths = write_study_files(results)
    write_overview(results.out)
    return paths


def write_study_files(results: StudyResults) -> list[Location]:
    """The page, and then the exports."""
    summaries = summarise(results)
    texts = tables(results, summaries, full=True)
    contents = {
        REPORT_FILE: report_page(results, summaries).encode(),
        # Excel takes a file without the byte-order mark for Latin-1.
        "table.csv": exports.as_csv(exports.records(results, summaries)).encode("utf-8-sig"),
        "table.md": "\n".join(map(exports.as_markdown, texts)).encode(),
        "table.tex": "\n".join(map(exports.as_latex, texts)).encode(),
    }
    for name, content in contents.items():
        atomic.write(results.folder / name, content)
    return [results.folder / name for name in contents]
