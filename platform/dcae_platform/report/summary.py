"""From a study's trials to its rows: each over its seeds, and against its base."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any

import numpy as np

from dcae_core.metrics import Scores
from dcae_platform.plan import Cell, Objective, Plan, row_key
from dcae_platform.report.statistics import Comparison, Estimate, Pairs, compare, estimate, over_scenes
from dcae_platform.results.table import WITHOUT_FILES, StudyResults

IP_BASIC, UNTRAINED = "IP-Basic", "untrained"
_WHOLE_INPUT = {"kept_share": 1, "scan_lines": 64}


@dataclass(frozen=True)
class Summary:
    """One row of the table: a variant at one level of the factors, over its seeds."""

    cells: list[Cell]
    scores: dict[int, Scores]  # By seed, for the trials that completed
    flag_counts: Counter[str]
    parameters: int | None
    latency_ms: float | None  # The median over the seeds
    comparison: Comparison | None = None  # Of the objective, against the baseline variant at the same levels
    base: Summary | None = None  # That variant's row
    against: dict[str, Versus] = field(default_factory=dict)  # IP-Basic, and itself untrained

    @property
    def first(self) -> Cell:
        return self.cells[0]

    @property
    def trial_ids(self) -> tuple[str, ...]:
        return tuple(cell.trial_id for cell in self.cells)

    @property
    def flags(self) -> str:
        counted = [f"{count} {flag}" for flag, count in self.flag_counts.items()]
        return ", ".join(counted + ["worse than untrained"] * self.loses_to(UNTRAINED))

    def loses_to(self, reference: str) -> bool:
        return reference in self.against and self.against[reference].loses

    def of(self, score: str) -> Estimate | None:
        return estimate(
            [value for scores in self.scores.values() if (value := scores.get(score)) is not None]
        )


@dataclass(frozen=True)
class Versus:
    """A row against a reference, which is one model, and the same for every seed."""

    reference: Summary
    comparison: Comparison
    loses: bool  # By the verdict, or by its one score where it has too few seeds for a test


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
    found = _compared({tested[key]: ([summaries[key]], [base]) for key, base in bases.items()}, results.plan)
    against = _against_references(results, list(summaries.values()))
    return [
        replace(
            row,
            comparison=found[tested[key]] if key in bases else None,
            base=bases.get(key),
            against=against.get(row.trial_ids, {}),
        )
        for key, row in summaries.items()
        if row.first.shown
    ]


def _against_references(
    results: StudyResults, rows: list[Summary]
) -> dict[tuple[str, ...], dict[str, Versus]]:
    """Each variant against IP-Basic on the same input, and against itself untrained: a family for each."""
    plan, trained = results.plan, {row.trial_ids: row for row in rows if not row.first.reference}
    references = [row for row in rows if row.first.reference and row.scores]
    starts = {row_key(row.first.start_of, row.first.factors): row for row in references if row.first.start_of}
    anchors = {thinning(results, row): row for row in references if row.first.name == "ip-basic"}
    found: dict[tuple[str, ...], dict[str, Versus]] = {}
    for name, partners in (
        (IP_BASIC, {key: anchors.get(thinning(results, row)) for key, row in trained.items()}),
        (UNTRAINED, {key: starts.get(row.first.row) for key, row in trained.items()}),
    ):
        theirs = {key: row for key, row in partners.items() if row}
        family = {key: ([trained[key]], [row]) for key, row in theirs.items()}
        for key, each in _compared(family, plan).items():
            if each.change:
                behind = each.p is None and each.change.mean * (-1 if plan.objective.maximise else 1) > 0
                found.setdefault(key, {})[name] = Versus(theirs[key], each, behind or each.verdict == "worse")
    return found


def thinning(results: StudyResults, row: Summary) -> tuple[tuple[str, float], ...]:
    """The settings by which its scored input is thinner than the data's."""
    scoring = json.loads(results.by_trial[row.first.trial_id].config).get("evaluation", {})
    return tuple(
        (key, scoring[key]) for key, whole in _WHOLE_INPUT.items() if scoring.get(key, whole) != whole
    )


def across_scenes(results: StudyResults, row: Summary, base: Summary | None = None) -> Estimate | None:
    """The row's objective, or its change from `base`, with an interval over scenes and seeds."""
    scenes, name = results.plan.scenes, results.plan.objective.name
    if len(set(scenes.values())) < 2:
        return None

    def by_frame(summary: Summary) -> dict[int, np.ndarray]:
        frames = {cell.seed: results.by_trial[cell.trial_id].frame_scores for cell in summary.cells}
        values = {
            seed: {each.frame: each.scores.get(name) for each in frames[seed]} for seed in summary.scores
        }
        return {seed: np.array([values[seed].get(frame) for frame in scenes], float) for seed in values}

    ours = by_frame(row)
    if base:
        ours = {seed: ours[seed] - theirs for seed, theirs in by_frame(base).items() if seed in ours}
    values = np.array(list(ours.values())).reshape(len(ours), len(scenes))
    defined = np.isfinite(values).all(0)  # A frame may lack the pixels of a region.
    return (
        over_scenes(values[:, defined], np.array(list(scenes.values()))[defined].tolist()) if ours else None
    )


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


def factor_effects(summaries: list[Summary], plan: Plan) -> list[Effect]:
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
    return [
        Effect(factor, level, first, found)
        for (factor, level, first, _), found in _compared(family, plan).items()
    ]


def _apart_from(factor: str, row: Summary) -> str:
    return repr([row.first.variant, *(level for key, level in row.first.factors.items() if key != factor)])


def _paired(ours: list[Summary], theirs: list[Summary], goal: Objective) -> Pairs:
    def loss(rows: list[Summary], seed: int) -> float | None:
        scores = (row.scores.get(row.first.seed if row.first.reference else seed) for row in rows)
        values = [value for each in scores if (value := goal.loss(each)) is not None]
        return fmean(values) if len(values) == len(rows) else None

    seeded = (row for row in (*ours, *theirs) if not row.first.reference)
    seeds = set.intersection(*({cell.seed for cell in row.cells} for row in seeded))
    return [(loss(ours, seed), loss(theirs, seed)) for seed in sorted(seeds)]


def _compared[Key](family: dict[Key, Sides], plan: Plan) -> dict[Key, Comparison]:
    """The tests take losses. The changes are given back with the objective's own sign."""
    goal, errors = plan.objective, {key: _paired(*sides, Objective()) for key, sides in family.items()}
    # Errors that agree to the last bit on every seed come from one model.
    same = {key for key, pairs in errors.items() if pairs and all(a == b is not None for a, b in pairs)}
    found = compare({key: _paired(*sides, goal) for key, sides in family.items()}, same, plan.design)
    return {
        key: replace(each, change=replace(each.change, mean=-each.change.mean))
        if each.change and goal.maximise
        else each
        for key, each in found.items()
    }
