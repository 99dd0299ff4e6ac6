"""A study's own folder: which files there are ours, and keeping a table that a new one would replace."""

from dcae_core.errors import UsageError
from dcae_platform import plan
from dcae_platform.console import say
from dcae_platform.logic.definitions import short_hash
from dcae_platform.plan import Plan
from dcae_platform.results.figure_files import FIGURES_FOLDER, own_figures
from dcae_platform.results.output import study_lock
from dcae_platform.results.table import REFERENCES_FILE, RESULTS_FILE, StudyResults
from dcae_storage import atomic
from dcae_storage.bucket import Location, children

EARLIER_FOLDER, FRONT_FOLDER, WINNER_FILE = "earlier", "front", "winner.json"
# What one command leaves, and the next replaces
TABLE_FILES = (
    RESULTS_FILE,
    REFERENCES_FILE,
    "report.html",
    "table.csv",
    "table.md",
    "table.tex",
    WINNER_FILE,
)
ALL_FILES = (*TABLE_FILES, plan.FILE_NAME, "optuna.db", "pruned", FRONT_FOLDER, EARLIER_FOLDER)


def require_own_folder(folder: Location) -> None:
    """Refuse a folder in which the study would replace files of the user's."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(
            f"{folder} is a file, and the study needs that name for its folder. Give another --out."
        )
    taken = [path for path in children(folder) if path.name in ALL_FILES]
    if taken and not is_study(folder):
        raise UsageError(
            f"The study would replace {taken[0]}, which dcae did not write. Move it, or give another --out."
        )


def study_folders(out: Location) -> list[Location]:
    if not (folders := [folder for folder in children(out) if is_study(folder)]):
        raise UsageError(f"No study lies under {out}. Give the --out that the study ran with.")
    return folders


def is_study(folder: Location) -> bool:
    """Any one sign will do, since the others may be damaged."""
    if (folder / RESULTS_FILE).exists() and (folder / REFERENCES_FILE).exists():
        return True
    planned = folder / plan.FILE_NAME
    return planned.exists() and (study_lock(folder).exists() or Plan.read_if_whole(planned) is not None)


def keep_earlier_table(results: StudyResults) -> None:
    """Before `results` is written, copy the last table aside, unless all its trials are in the new one."""
    earlier = StudyResults.read_if_whole(results.folder)
    if earlier is None:
        return
    scored = {cell.trial_id for cell in earlier.plan.trials if earlier.by_trial[cell.trial_id].scores}
    if all(key in results.by_trial and results.by_trial[key].scores for key in scored):
        return
    kept = results.folder / EARLIER_FOLDER / short_hash(" ".join(sorted(scored)))[:8]
    for name in (
        *TABLE_FILES,
        *(f"{FRONT_FOLDER}/{path.name}" for path in children(results.folder / FRONT_FOLDER)),
        *(f"{FIGURES_FOLDER}/{path.name}" for path in own_figures(results.folder)),
    ):
        if (results.folder / name).exists():
            atomic.copy(results.folder / name, kept / name)
    say(f"The last table of {results.plan.name} has trials that this one lacks. It is kept in {kept}.")
