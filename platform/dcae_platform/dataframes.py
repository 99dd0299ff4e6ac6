"""Results as pandas data frames. Reading them needs neither PyTorch nor Ray."""

import json
from os import PathLike

import pandas as pd

from dcae_core.errors import unknown
from dcae_platform.report.exports import records
from dcae_platform.report.summary import summarise
from dcae_platform.results.output import studies_in
from dcae_platform.results.table import RESULTS_FILE, StudyResults, read_table
from dcae_storage.bucket import location


def load_trials(out: str | PathLike[str], study: str | None = None) -> pd.DataFrame:
    """A row for each trial of one study under `out`, or of all, with a column for each setting."""
    frames = []
    for results in _studies(out, study):
        frame = read_table(results.folder / RESULTS_FILE).to_pandas()
        settings = pd.json_normalize(frame["config"].map(json.loads).tolist())
        checked = results.with_files_checked()
        paths = (checked.checkpoint(cell) for cell in results.plan.trials)
        frame["checkpoint"] = [path and str(results.out / path) for path in paths]
        frame.insert(0, "study", results.plan.name)
        frames.append(frame.join(settings.drop(columns=frame.columns, errors="ignore")))
    return pd.concat(frames, ignore_index=True)


def load_summary(out: str | PathLike[str], study: str | None = None) -> pd.DataFrame:
    """A row for each row of the table: means over seeds, margins, differences and verdicts."""
    return pd.DataFrame(
        [
            row
            for results in _studies(out, study)
            for row in records(results, summarise(results.with_files_checked()))
        ]
    )


def _studies(out: str | PathLike[str], study: str | None) -> list[StudyResults]:
    folders = {folder.name: folder for folder in studies_in(location(out), RESULTS_FILE)}
    if study is not None and study not in folders:
        raise unknown("study", study, folders)
    return [StudyResults.read(folder) for name, folder in folders.items() if study in (None, name)]
