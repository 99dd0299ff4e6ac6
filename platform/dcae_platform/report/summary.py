"""From a study's trials to its rows: each over its seeds, and against its base."""

from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

from dcae_core.metrics import Scores
from dcae_platform.plan import Cell, Objective
from dcae_platform.report.statistics import Comparison, Estimate, Key, Pairs, compare, estimate
from dcae_platform.results.table import WITHOUT_FILES, StudyResults


@dataclass(frozen=True)
class Summary:
    """One row of the table: a variant at one level of the factors, over its seeds."""

    cells: list[Cell]
    scores: dict[int, Scores]  # By seed, for the trials that completed
    flag_counts: Counter[str]
    parameters: int | None
    latency_ms: float | None  # The median over the seeds
    comparison: Comparison | None = None  # Of the objective, against the baseline variant at the same levels
    base: str | None = None  # That variant

    @property
    def first(self) -> Cell:
        return self.cells[0]

    @property
    def trial_ids(self) -> tuple[str, ...]:
        return tuple(cell.trial_id for cell in self.cells)

    @property
    def flags(self) -> str:
        return ", ".join(f"{count} {flag}" for flag, count in self.flag_counts.items())

    def of(self, score: str) -> Estimate | None:
        return estimate(
            [value for scores in self.scores.values() if (value := scores.get(score)) is not None]
        )


Sides = tuple[list[Summary], list[Summary]]  # The rows to average on each side of a comparison


@dataclass(frozen=True)
class Effect:
    """A factor's level against its first, averaged over the variants and the other factors."""

    factor: str
    level: Any
    first_level: Any
    comparison: Comparison


def summarise(results: StudyResults) -> list[Summary]:
    """The variants group by group, and then the references."""
    rows: dict[tuple[bool, str, str], list[Cell]] = {}
    for cell in (*results.plan.trials, *results.plan.references):
        rows.setdefault((cell.reference, cell.group, cell.name), []).append(cell)
    summaries = {key: _summary(results, cells) for key, cells in rows.items()}
    base_of: dict[str, Summary] = {}  # The baseline, or in a section without it the first row
    for (reference, group, variant), row in summaries.items():
        if not reference and (group not in base_of or variant == results.plan.baseline):
            base_of[group] = row
    bases = {
        key: base_of[key[1]]
        for key, row in summaries.items()
        if not (key[0] or results.plan.search or row is base_of[key[1]])
    }
    # Keyed on the trials, so that a comparison which the table shows twice is tested once.
    tested = {key: (summaries[key].trial_ids, base.trial_ids) for key, base in bases.items()}
    found = _compared(
        {tested[key]: ([summaries[key]], [base]) for key, base in bases.items()}, results.plan.objective
    )
    return [
        replace(row, comparison=found[tested[key]], base=bases[key].first.variant) if key in bases else row
        for key, row in summaries.items()
    ]


def _summary(results: StudyResults, cells: list[Cell]) -> Summary:
    by_seed = {cell.seed: results.by_trial[cell.trial_id] for cell in cells}
    latencies_ms = [result.latency_ms for result in by_seed.values() if result.latency_ms]
    flags = [flag for result in by_seed.values() for flag in result.flags]
    flags += ["from old code" for cell in cells if cell.old_code]
    flags += [WITHOUT_FILES for cell in cells if cell.trial_id in results.without_files]
    return Summary(
        cells,
        {seed: result.scores for seed, result in by_seed.items() if result.scores},
        Counter(flags),
        next((result.parameters for result in by_seed.values() if result.parameters), None),
        median(latencies_ms) if latencies_ms else None,
    )


def factor_effects(summaries: list[Summary], goal: Objective) -> list[Effect]:
    levels: dict[tuple[str, tuple[str, ...]], dict[Any, list[Summary]]] = {}
    for row in (row for row in summaries if not row.first.reference):
        for factor, level in row.first.factors.items():
            levels.setdefault((factor, tuple(row.first.factors)), {}).setdefault(level, []).append(row)
    family: dict[tuple[str, Any, Any, tuple[str, ...]], Sides] = {}
    for (factor, grid), rows in levels.items():
        first, *others = rows
        for level in others:
            # A table that is run in parts may lack some rows, and the average must be over the same ones.
            ours, theirs = ({_apart_from(factor, row): row for row in rows[each]} for each in (level, first))
            if both := [key for key in ours if key in theirs]:
                family[factor, level, first, grid] = ([ours[k] for k in both], [theirs[k] for k in both])
    return [Effect(*key[:3], comparison) for key, comparison in _compared(family, goal).items()]


def _apart_from(factor: str, row: Summary) -> str:
    return repr([row.first.variant, *(level for key, level in row.first.factors.items() if key != factor)])


def _paired(ours: list[Summary], theirs: list[Summary], goal: Objective) -> Pairs:
    def loss(rows: list[Summary], seed: int) -> float | None:
        values = [value for row in rows if (value := goal.loss(row.scores.get(seed))) is not None]
        return fmean(values) if len(values) == len(rows) else None

    seeds = set.intersection(*({cell.seed for cell in row.cells} for row in (*ours, *theirs)))
    return [(loss(ours, seed), loss(theirs, seed)) for seed in sorted(seeds)]


def _compared(family: dict[Key, Sides], goal: Objective) -> dict[Key, Comparison]:
    """The tests take losses. The changes are given back with the objective's own sign."""
    errors = {key: _paired(*sides, Objective()) for key, sides in family.items()}
    # Errors that agree to the last bit on every seed come from one model.
    same = {key for key, pairs in errors.items() if pairs and all(a == b is not None for a, b in pairs)}
    found = compare({key: _paired(*sides, goal) for key, sides in family.items()}, same)
    return {
        key: replace(each, change=replace(each.change, mean=-each.change.mean))
        if each.change and goal.maximise
        else each
        for key, each in found.items()
    }
