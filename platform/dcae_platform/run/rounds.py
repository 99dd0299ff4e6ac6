"""The sequential design: after each round of trials, the open comparisons get more seeds."""

from dcae_platform.console import say
from dcae_platform.plan import RowKey
from dcae_platform.report.statistics import OPEN
from dcae_platform.report.summary import summarise
from dcae_platform.results.table import StudyResults
from dcae_platform.run.preparation import Prepared


def next_round(study: Prepared) -> Prepared | None:
    """The study with the seeds that its results call for. None if it is over, or has trials yet to run.

    It follows from the results alone, so a resumed study takes the same steps again.
    """
    by_trial = {cell.trial_id: result for cell in study.plan.cells if (result := study.result(cell.trial_id))}
    if not study.with_seeds or len(by_trial) < len({cell.trial_id for cell in study.plan.cells}):
        return None
    if not study.plan.design.looks or any(result.state == "failed" for result in by_trial.values()):
        return None  # The fault would only be repeated.
    compared = [row for row in summarise(StudyResults(study.out, study.plan, by_trial, {})) if row.comparison]
    counts: dict[RowKey, int] = {}
    for row in compared:
        assert row.comparison and row.base
        sides = [row.first.row, row.base.first.row]
        shared = min(len(row.cells), len(row.base.cells))
        later = [look for look in study.plan.design.looks if look > shared]
        if row.comparison.verdict == OPEN and later and all(side in study.asked for side in sides):
            counts |= {side: max(later[0], counts.get(side, 0)) for side in sides}
    if not counts:
        return None
    grown = study.with_seeds(counts)
    if grown.pending() and not study.store.options.dry_run:
        undecided = sum(row.first.row in counts for row in compared)
        say(f"{undecided} of {len(compared)} comparisons are open, and get {max(counts.values())} seeds.")
    return grown


def resumed(study: Prepared) -> Prepared:
    """Past the rounds that are done."""
    while grown := next_round(study):
        study = grown
    return study
