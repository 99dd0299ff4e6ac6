"""Where a study stands, from its folders alone."""

from collections import Counter

from dcae_platform.output import study_lock
from dcae_platform.plan import FILE_NAME, Cell, Plan
from dcae_platform.trial import TrialFolder
from dcae_storage import locks
from dcae_storage.bucket import Location
from dcae_storage.work import threaded

_FINAL = {"complete", "pruned", "diverged"}


def describe(folder: Location) -> str:
    out, plan = folder.parent, Plan.parse((folder / FILE_NAME).read_bytes(), folder / FILE_NAME)
    driven = locks.is_held(study_lock(folder))

    def look(cell: Cell) -> tuple[str, str]:
        """The state, and what more there is to say."""
        trial = TrialFolder.of(out, cell.trial_id)
        if result := plan.result(out, cell.trial_id):
            log = f" See {trial.error_log}" if result.state == "failed" and trial.error_log.exists() else ""
            return result.state, f"{result.state}. {result.error}{log}" if result.error else ""
        if progress := trial.progress():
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
