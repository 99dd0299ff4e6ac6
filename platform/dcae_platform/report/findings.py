"""What a study found, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dcae_platform.report.columns import Column
from dcae_platform.report.further_columns import objective_column
from dcae_platform.report.statistics import OPEN
from dcae_platform.report.summary import IP_BASIC, UNTRAINED, Summary, across_scenes
from dcae_platform.report.table import best_rows, more_seeds_text, score_text
from dcae_platform.results.table import StudyResults

_MOST_TOLD = 6  # Rows of each kind
_REGIONS = {
    "on_input_rmse_mm": "on the input points",
    "off_input_rmse_mm": "between them",
    "near_edge_rmse_mm": "near edges",
}
_FLAGS = {
    "collapsed to the identity": "copied the input points and failed between them",
    "with weak guidance": "ended with guided features that hardly resemble the image",
    "diverged": "diverged",
    "failed": "failed",
}


def findings(results: StudyResults, summaries: Sequence[Summary]) -> list[str]:
    """Nothing for a search, whose scores chose its winner. Its rerun has the finding."""
    if results.plan.search:
        return []
    rows, goal = [row for row in summaries if not row.first.reference], objective_column(results)
    return [
        *_differences(results, rows, goal),
        *_draws(results, rows, goal),
        *_best(results, rows, goal),
        *_losses(rows, goal),
        *_faults(rows),
        *_scenes(results),
    ]


def _differences(results: StudyResults, rows: list[Summary], goal: Column) -> Iterator[str]:
    decided = [row for row in rows if row.comparison and row.comparison.verdict in ("better", "worse")]
    for row in decided[:_MOST_TOLD]:
        assert row.comparison and row.base
        text = (
            f"{_name(row)} is {row.comparison.verdict} than {_name(row.base, alone=True)}: its {goal.name} "
        )
        text += f"differs by {_change(row, goal)}{_share(row, goal.score, ', or {}')}."
        if regions := [
            told for score, where in _REGIONS.items() if (told := _share(row, score, f"{{}} {where}"))
        ]:
            text += f" The RMSE changes by {_listed(regions)}."
        wide = across_scenes(results, row, row.base)
        if wide and wide.margin is not None and abs(wide.mean) <= wide.margin:
            text += f" In other scenes that may not hold ({score_text(goal, wide, '+')})."
        yield text
    if len(decided) > _MOST_TOLD:
        yield f"The table has {len(decided) - _MOST_TOLD:,} more that are better or worse."


def _draws(results: StudyResults, rows: list[Summary], goal: Column) -> Iterator[str]:
    plan = results.plan
    base = "their bases" if plan.sectioned else f"“{plan.baseline}”"
    if same := [row for row in rows if row.comparison and row.comparison.verdict == plan.design.same]:
        within = plan.design.same.removeprefix("same ")
        yield f"{_names(same, 'has', 'have')} the same {goal.name} as {base}, {within}."
    undecided = [row for row in rows if row.comparison and row.comparison.verdict == OPEN]
    for row in undecided[:_MOST_TOLD]:
        assert row.comparison
        yield (
            f"{_name(row)} is undecided after {row.comparison.pairs} seeds, at {_change(row, goal)}. If that "
            f"holds, {more_seeds_text(row.comparison)} more would decide it."
        )
    if len(undecided) > _MOST_TOLD:
        yield f"The table has {len(undecided) - _MOST_TOLD:,} more that are undecided."
    if len(rows) > 1 and all(len(row.cells) == 1 for row in rows):
        yield "One seed cannot tell a difference from luck, so there is no verdict."


def _best(results: StudyResults, rows: list[Summary], goal: Column) -> Iterator[str]:
    best = list(best_rows(results.plan, rows).values())
    for row in best if len(best) <= 3 else []:
        yield f"{_name(row)} has the best mean {goal.name}, {_value(row, goal)}."


def _losses(rows: list[Summary], goal: Column) -> Iterator[str]:
    if behind := [row for row in rows if row.loses_to(IP_BASIC)]:
        who = "Every variant loses" if len(behind) == len(rows) > 1 else _names(behind, "loses", "lose")
        scores = {_value(row.against[IP_BASIC].reference, goal) for row in behind}
        told = f" and scores {min(scores)}" if len(scores) == 1 else ""
        yield f"{who} to IP-Basic, which learns nothing{told}."
    for row in [row for row in rows if row.loses_to(UNTRAINED)][:_MOST_TOLD]:
        before = _value(row.against[UNTRAINED].reference, goal)
        yield f"Training made {_name(row)} worse: its {goal.name} went from {before} to {_value(row, goal)}."


def _faults(rows: list[Summary]) -> Iterator[str]:
    counts = sum((row.flag_counts for row in rows), Counter[str]())
    for flag, told in _FLAGS.items():
        if having := [row for row in rows if flag in row.flag_counts]:
            total = sum(len(row.cells) for row in having)
            share = "The" if counts[flag] == total else f"{counts[flag]:,} of the"
            trials = f"{total:,} trials" if total > 1 else "trial"
            yield f"{share} {trials} of {_names(having)} {told}."


def _scenes(results: StudyResults) -> Iterator[str]:
    if len(set(results.plan.scenes.values())) == 1:
        yield "All scored frames are of one drive or block, so other scenes may give another answer."


def _name(row: Summary, *, alone: bool = False) -> str:
    return f"“{row.first.variant}”" + f" ({row.first.group})" * bool(row.first.group and not alone)


def _names(rows: list[Summary], singular: str = "", plural: str = "") -> str:
    more = [f"{len(rows) - _MOST_TOLD:,} more"] * (len(rows) > _MOST_TOLD)
    return (
        f"{_listed([*map(_name, rows[:_MOST_TOLD]), *more])} {plural if len(rows) > 1 else singular}".strip()
    )


def _listed(texts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def _value(row: Summary, goal: Column) -> str:
    value = row.of(goal.score)
    return goal.with_unit(value.mean).strip() if value else ""


def _change(row: Summary, goal: Column) -> str:
    return f"{score_text(goal, row.comparison.change if row.comparison else None, '+')} {goal.unit}".strip()


def _share(row: Summary, score: str, form: str) -> str:
    """A score's change from the base's, on the seeds that both have. Empty where it is undefined."""
    theirs = row.base.scores if row.base else {}
    pairs = [(row.scores[seed].get(score), theirs[seed].get(score)) for seed in row.scores if seed in theirs]
    whole = [(ours, base) for ours, base in pairs if ours is not None and base is not None]
    if not (total := sum(base for _, base in whole)):
        return ""
    share = sum(ours - base for ours, base in whole) / abs(total)
    return form.format(f"{share:+z,.{0 if abs(share) >= 0.02 else 1}%}")
