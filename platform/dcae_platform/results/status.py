"""Where a study stands, from its folders alone."""

from collections import Counter

from dcae_platform.plan import FILE_NAME, Cell, Plan
from dcae_platform.records.trial import TrialFolder
from dcae_platform.results.output import study_lock
from dcae_platform.results.table import RESULTS_FILE, WITHOUT_FILES, StudyResults, files_are_gone
from dcae_storage import locks
from dcae_storage.bucket import Location
from dcae_storage.work import threaded

_FINAL = {"complete", "pruned", "diverged"}


def describe(folder: Location) -> str:
    out, driven = folder.parent, locks.is_held(study_lock(folder))
    table = StudyResults.read(folder) if (folder / RESULTS_FILE).exists() else None
    plan = Plan.read(folder / FILE_NAME) or StudyResults.read(folder).plan
    plan, tabled = plan.model_copy(update={"name": folder.name}), table.by_trial if table else {}

    def look(cell: Cell) -> tuple[str, str]:
        """The state, and what more there is to say."""
        trial = TrialFolder.of(out, cell.trial_id)
        result, progress = plan.result(out, cell.trial_id), trial.progress()
        if (known := result or (None if progress else tabled.get(cell.trial_id))) and files_are_gone(
            out, cell, known
        ):
            return WITHOUT_FILES, f"{known.state}, but {trial.path} or its model is gone or cut short"
        if result:
            log = f" See {trial.error_log}" if result.state == "failed" and trial.error_log.exists() else ""
            return result.state, f"{result.state}. {result.error}{log}" if result.error else ""
        if progress:
            state = "running" if driven else "interrupted"
            return state, f"{state} at step {progress.step:,} of {cell.steps:,}"
        return "waiting", ""

    seen = list(threaded(look, plan.trials))
    states = Counter(state for state, _ in seen)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    unfinished = states.keys() - _FINAL or (plan.search and not plan.search.rungs and not plan.search.front)
    stopped = " No command is running it; the same one goes on." * bool(unfinished and not driven)
    details = [f"  {cell.label}: {more}" for cell, (_, more) in zip(plan.trials, seen, strict=True) if more]
    return "\n".join([f"{plan.name} ({plan.data.name} data): {counts}.{stopped}", *details])
