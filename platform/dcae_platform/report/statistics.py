"""Means and intervals over seeds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from dcae_core.metrics import Scores
from dcae_platform.plan import Cell
from dcae_platform.results import StudyResults


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # Half of the 95% interval. One seed gives none.

    def text(self, digits: int = 0, sign: str = "-") -> str:
        mean = f"{self.mean:{sign}z,.{digits}f}"
        return mean if self.margin is None else f"{mean} ± {self.margin:,.{digits}f}"


def estimate(values: Sequence[float]) -> Estimate | None:
    """The mean, with Student's t interval."""
    if len(values) < 2:
        return Estimate(values[0], None) if values else None
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return Estimate(float(np.mean(values)), float(stdtrit(len(values) - 1, 0.975) * error))


@dataclass(frozen=True)
class Summary:
    """One row of the table: a variant at one level of the factors, over its seeds."""

    cells: list[Cell]
    scores: dict[int, Scores]  # By seed, for the trials that completed
    states: Counter[str]
    rmse_change_mm: Estimate | None  # Against the baseline variant, seed by seed

    @property
    def first(self) -> Cell:
        return self.cells[0]

    def of(self, score: str) -> Estimate | None:
        return estimate(
            [value for scores in self.scores.values() if (value := getattr(scores, score)) is not None]
        )

    @property
    def flags(self) -> str:
        counts = {"collapsed to the identity": sum(scores.collapsed for scores in self.scores.values())}
        counts |= {state: self.states[state] for state in ("diverged", "failed")}
        return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def summarise(results: StudyResults) -> list[Summary]:
    """The variants group by group, and then the references."""
    rows: dict[tuple[bool, str, str], list[Cell]] = {}
    for cell in (*results.plan.trials, *results.plan.references):
        rows.setdefault((cell.reference, cell.group, cell.variant), []).append(cell)
    scored = {
        key: {cell.seed: scores for cell in cells if (scores := results.by_trial[cell.trial_id].scores)}
        for key, cells in rows.items()
    }
    summaries = []
    for key, cells in rows.items():
        reference, group, variant = key
        base = (
            {}
            if reference or variant == results.plan.baseline
            else scored[False, group, results.plan.baseline]
        )
        changes = [
            scores.rmse_mm - base[seed].rmse_mm for seed, scores in scored[key].items() if seed in base
        ]
        states = Counter[str](results.by_trial[cell.trial_id].state for cell in cells)
        summaries.append(Summary(cells, scored[key], states, estimate(changes)))
    return summaries
