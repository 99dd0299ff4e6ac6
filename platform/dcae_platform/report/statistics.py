"""Intervals over seeds, and verdicts on paired differences."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from scipy.special import stdtr, stdtrit

Verdict = Literal["better", "worse", "no detectable difference", "same model", "no verdict"]
Key = TypeVar("Key", bound=Hashable)
# The errors of a variant and of its base on each seed; None where the trial diverged or failed.
Pairs = Sequence[tuple[float | None, float | None]]

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # Half of the 95% interval. One seed gives none.


@dataclass(frozen=True)
class Comparison:
    change: Estimate | None  # Of the error, so below 0 is better
    pairs: int
    p: float | None  # Holm-adjusted
    verdict: Verdict


def estimate(values: Sequence[float]) -> Estimate | None:
    """The mean, with Student's t interval."""
    if len(values) < 2:
        return Estimate(values[0], None) if values else None
    return Estimate(float(np.mean(values)), float(stdtrit(len(values) - 1, 1 - ALPHA / 2) * _error(values)))


def compare(family: Mapping[Key, Pairs], same: Collection[Key] = ()) -> dict[Key, Comparison]:
    """Paired t tests, corrected so that the chance of any false verdict in the family is at most 5%.

    The comparisons in `same` are of a model with itself, and are not tested.
    """
    changes = {
        key: [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
        for key, pairs in family.items()
    }
    adjusted = holm(
        {key: _p_value(values) for key, values in changes.items() if len(values) > 1 and key not in same}
    )
    found = {}
    for key, values in changes.items():
        change, p = None if key in same else estimate(values), adjusted.get(key)
        found[key] = Comparison(
            change, len(values), p, "same model" if key in same else _verdict(change, p, family[key])
        )
    return found


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    """The smallest of m is multiplied by m, the next by m - 1, and so on, and none falls below the last."""
    adjusted, highest = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = adjusted[key] = min(1.0, max(highest, (len(p_values) - rank) * p_values[key]))
    return adjusted


def _error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def _p_value(changes: Sequence[float]) -> float:
    mean, error = abs(float(np.mean(changes))), _error(changes)
    if not error:
        return 0.0 if mean else 1.0
    return float(2 * stdtr(len(changes) - 1, -mean / error))


def _verdict(change: Estimate | None, p: float | None, pairs: Pairs) -> Verdict:
    if change is None or p is None:
        return "no verdict"
    if p >= ALPHA:
        return "no detectable difference"
    winner = 0 if change.mean < 0 else 1
    # The seeds that a side survived flatter it, so it cannot win on those alone.
    if any(pair[winner] is None and pair[1 - winner] is not None for pair in pairs):
        return "no verdict"
    return "better" if winner == 0 else "worse"
