"""Intervals over seeds and scenes, and verdicts on paired differences."""

import math
from bisect import bisect_left
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from dcae_platform.design import Design

# The errors of a variant and of its base on each seed; None where the trial diverged or failed.
Pairs = Sequence[tuple[float | None, float | None]]

ALPHA = 0.05
OPEN = "no detectable difference"
MOST_PROJECTED = 1000


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # Half of the 95% interval. One seed gives none.


@dataclass(frozen=True)
class Comparison:
    change: Estimate | None  # Of the error, so below 0 is better
    pairs: int
    p: float | None  # Of there being no difference, adjusted for the looks, and by Holm's method
    verdict: str
    more_seeds: int | None = None  # That an open one needs, if its means and spreads stay as they are


def estimate(values: Sequence[float]) -> Estimate | None:
    """The mean, with Student's t interval."""
    if len(values) < 2:
        return Estimate(values[0], None) if values else None
    return Estimate(float(np.mean(values)), float(stdtrit(len(values) - 1, 1 - ALPHA / 2) * _error(values)))


def over_scenes(values: np.ndarray, scenes: Sequence[str]) -> Estimate | None:
    """The mean of (seeds, frames), with an interval that covers other scenes too. None for one scene.

    The scenes' variance is the jackknife's, which leaves out each in turn. With a few scenes, a bootstrap's
    interval would be far too narrow. The degrees of freedom are Satterthwaite's.
    """
    names, scene_of = np.unique(scenes, return_inverse=True)
    if len(names) < 2:
        return None
    by_frame = values.mean(0)
    without = (by_frame.sum() - np.bincount(scene_of, by_frame)) / (len(by_frame) - np.bincount(scene_of))
    parts = [((len(names) - 1) * without.var(), len(names) - 1)]
    parts += [(_error(values.mean(1)) ** 2, len(values) - 1)] if len(values) > 1 else []
    if not (variance := sum(part for part, _ in parts)):
        return Estimate(float(by_frame.mean()), 0.0)
    freedom = 1 / sum((part / variance) ** 2 / its_freedom for part, its_freedom in parts)
    return Estimate(float(by_frame.mean()), float(stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variance)))


def compare[Key: Hashable](
    family: Mapping[Key, Pairs],
    same: Collection[Key] = (),
    design: Design = Design(),  # noqa: B008 (it is frozen)
) -> dict[Key, Comparison]:
    """Paired t tests at each of the design's looks, corrected for those and for the size of the family.

    The comparisons in `same` are of a model with itself, and are not tested.
    """
    count = max(len(design.looks), 1)
    looks = {key: _looks(pairs, design) for key, pairs in family.items() if key not in same}
    clearest = {key: min(seen, key=_p_of_difference) for key, seen in looks.items() if seen}
    adjusted = holm({key: count * _p_of_difference(look) for key, look in clearest.items()})
    level = ALPHA / count / max(len(clearest), 1)

    def judged(key: Key, pairs: Pairs) -> Comparison:
        whole = _whole(pairs)
        if key in same:
            return Comparison(None, len(whole), None, "same model")
        change, p = estimate((whole[:, 0] - whole[:, 1]).tolist()), adjusted.get(key)
        # The seeds that a side survived flatter it, so it can neither win nor draw on those alone.
        lost = [any(pair[side] is None and pair[1 - side] is not None for pair in pairs) for side in (0, 1)]
        if p is None:
            verdict = "no verdict"
        elif p < ALPHA:
            winner = int(clearest[key].mean(0).argmin())
            verdict = "no verdict" if lost[winner] else ("better", "worse")[winner]
        elif any(_one_sided_p(_sameness(look, design.margin), len(look)) < level for look in looks[key]):
            verdict = "no verdict" if any(lost) else design.same
        else:
            return Comparison(change, len(whole), p, OPEN, _more_seeds(whole, design.margin, level))
        return Comparison(change, len(whole), p, verdict)

    return {key: judged(key, pairs) for key, pairs in family.items()}


def holm[Key: Hashable](p_values: Mapping[Key, float]) -> dict[Key, float]:
    """The smallest of m is multiplied by m, the next by m - 1, and so on, and none falls below the last."""
    adjusted, highest = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = adjusted[key] = min(1.0, max(highest, (len(p_values) - rank) * p_values[key]))
    return adjusted


def _whole(pairs: Pairs) -> np.ndarray:
    return np.array([pair for pair in pairs if None not in pair], float).reshape(-1, 2)


def _looks(pairs: Pairs, design: Design) -> list[np.ndarray]:
    """The whole pairs that each look so far has had, where they are enough for a test."""
    seen = (_whole(pairs[:count]) for count in design.looks or [len(pairs)] if count <= len(pairs))
    return [whole for whole in seen if len(whole) > 1]


def _error(values: Sequence[float] | np.ndarray) -> float:
    return _mean_and_spread(values)[1] / math.sqrt(len(values))


def _mean_and_spread(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """On so few numbers, NumPy's `mean` and `std` take ten times as long."""
    numbers = np.asarray(values).tolist()
    mean = sum(numbers) / len(numbers)
    return mean, math.dist(numbers, [mean] * len(numbers)) / math.sqrt(len(numbers) - 1)


def _effect(values: np.ndarray) -> float:
    """Their mean in standard deviations. Student's t is this times the root of their number."""
    mean, spread = _mean_and_spread(values)
    return mean / spread if spread else mean and math.copysign(math.inf, mean)


def _difference(whole: np.ndarray) -> float:
    return abs(_effect(whole[:, 0] - whole[:, 1]))


def _sameness(whole: np.ndarray, margin: float) -> float:
    """The weaker of two one-sided tests. The margin is of each seed's base, so that its noise counts too."""
    changes, allowed = whole[:, 0] - whole[:, 1], margin * np.abs(whole[:, 1])
    return min(_effect(allowed - changes), _effect(allowed + changes))


def _one_sided_p(effect: float, seeds: int) -> float:
    return float(stdtr(seeds - 1, -effect * math.sqrt(seeds)))


def _p_of_difference(whole: np.ndarray) -> float:
    return 2 * _one_sided_p(_difference(whole), len(whole))


def _more_seeds(whole: np.ndarray, margin: float, level: float) -> int:
    difference, sameness = _difference(whole), _sameness(whole, margin)

    def decides(more: int) -> bool:
        seeds = len(whole) + more
        return min(2 * _one_sided_p(difference, seeds), _one_sided_p(sameness, seeds)) < level

    return 1 + bisect_left(range(1, MOST_PROJECTED), True, key=decides)
