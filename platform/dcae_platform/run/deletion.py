"""Deleting studies and trials, and what no table uses. All is listed before anything is removed."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from dcae_core.errors import UsageError, unknown
from dcae_platform import plan
from dcae_platform.plan import Plan
from dcae_platform.records.base import Damaged
from dcae_platform.report.files import write_study_files
from dcae_platform.report.overview import write_overview
from dcae_platform.results.figure_files import removable_figures
from dcae_platform.results.output import study_lock
from dcae_platform.results.study_folder import ALL_FILES, EARLIER_FOLDER, study_folders
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_platform.tracking.deletion import Runs, runs_of
from dcae_storage import locks
from dcae_storage.bucket import Location, children, remove


@dataclass(frozen=True)
class Deletion:
    out: Location
    paths: list[Location]
    trial_ids: set[str]
    edited: list[Location]  # The folders of the studies that lose rows
    runs: Runs | None

    def carry_out(self) -> None:
        if self.runs:
            self.runs.delete()
        for folder in self.edited:
            _drop_rows(folder, self.trial_ids)
        for path in self.paths:
            remove(path)
        write_overview(self.out)


@contextmanager
def planned(out: Location, names: Collection[str], *, unused: bool) -> Iterator[Deletion]:
    """`names` are of studies, or ids of trials. No study can run in the folder until the block ends."""
    folders = {folder.name: folder for folder in study_folders(out)}
    with ExitStack() as held:
        for folder in folders.values():
            try:
                held.enter_context(locks.locked(study_lock(folder), wait=False))
            except locks.Held as error:
                raise UsageError(f"{folder} is running, and may share trials. Wait for it to end.") from error
        yield _plan(out, folders, names, unused)


def _plan(out: Location, folders: dict[str, Location], names: Collection[str], unused: bool) -> Deletion:
    plans = {name: _plans(folder, deleted=name in names) for name, folder in folders.items()}
    used = {name: set().union(*(each.trial_ids for each in found)) for name, found in plans.items()}
    stored = {path.name for path in children(out / "trials")}
    known = stored.union(folders, *used.values())
    for name in names:
        if name not in known:
            raise UsageError(f"{unknown('study or trial', name, folders)} A trial is named by its id.")
    doomed = {name for name in names if name not in folders}
    cells = {name: [cell for each in found for cell in each.trials] for name, found in plans.items()}
    doomed |= {cell.trial_id for each in cells.values() for cell in each if cell.model_id in doomed}
    studies = {
        name
        for name in folders
        if name in names or (cells[name] and {c.trial_id for c in cells[name]} <= doomed)
    }
    needed = set().union(*(ids for name, ids in used.items() if name not in studies))
    doomed |= (stored if unused else set().union(*(used[name] for name in studies))) - needed

    paths = [folders[name] / file for name in sorted(studies) for file in ALL_FILES]
    paths += [path for name in sorted(studies) for path in removable_figures(folders[name])]
    paths += [folder / EARLIER_FOLDER for name, folder in folders.items() if unused and name not in studies]
    paths = [path for path in paths if path.exists()] + [
        out / "trials" / name for name in sorted(doomed & stored)
    ]
    runs = runs_of(out, studies, doomed) if studies or doomed else None
    edited = [folders[name] for name in folders if name not in studies and used[name] & doomed]
    return Deletion(out, paths + (runs.folders if runs else []), doomed, edited, runs)


def _plans(folder: Location, *, deleted: bool) -> list[Plan]:
    """That of its table, and that of a later command which has not ended."""
    try:
        table = [StudyResults.read(folder).plan] if (folder / RESULTS_FILE).exists() else []
        return table + list(filter(None, [Plan.read(folder / plan.FILE_NAME)]))
    except Damaged as error:
        if deleted:
            return []
        raise UsageError(f"{error} Until then, it is unknown which trials {folder.name} needs.") from error


def _drop_rows(folder: Location, trial_ids: set[str]) -> None:
    def without(whole: Plan) -> Plan:
        search = whole.search and whole.search.model_copy(
            update={
                "front": [key for key in whole.search.front if key not in trial_ids],
                "winner": None if whole.search.winner in trial_ids else whole.search.winner,
            }
        )
        cells = [cell for cell in whole.cells if cell.trial_id not in trial_ids]
        return whole.model_copy(update={"cells": cells, "search": search})

    if latest := Plan.read(folder / plan.FILE_NAME):
        without(latest).write(folder / plan.FILE_NAME)
    if results := StudyResults.read_if_whole(folder):
        results = replace(results, plan=without(results.plan))
        if results.plan.trials:
            results.write()
            write_study_files(results)
