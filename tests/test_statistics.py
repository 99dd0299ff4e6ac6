"""The verdicts, in simulation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dcae_platform.design import Design, looks_up_to, seed_range
from dcae_platform.report.importance import importance
from dcae_platform.report.statistics import OPEN, compare, estimate, holm, over_scenes

NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "a tenth collapse": lambda rng, shape: rng.normal(size=shape) + 100 * (rng.random(shape) < 0.1),
}


def verdicts(errors):
    """Of each row of (variants, seeds) against the first."""
    base, *others = errors.tolist()
    found = compare({at: list(zip(row, base, strict=True)) for at, row in enumerate(others)})
    return [comparison.verdict for comparison in found.values()]


def studies(count, variants, seeds, noise="normal"):
    """Identical variants, on seeds that are lucky or unlucky for all of them."""
    rng = np.random.default_rng(0)
    return 1500 + 5 * rng.normal(size=(count, 1, seeds)) + NOISES[noise](rng, (count, variants, seeds))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("variants", "seeds"), [(5, 3), (9, 5)])
def test_identical_variants_are_rarely_told_apart(variants, seeds, noise):
    count = 1000
    false = sum(bool({"better", "worse"} & set(verdicts(s))) for s in studies(count, variants, seeds, noise))
    assert stats.binomtest(false, count, 0.05, alternative="greater").pvalue > 0.05


@pytest.mark.parametrize(("seeds", "effect"), [(3, 15), (5, 5), (10, 2.5)])
def test_a_planted_effect_is_found(seeds, effect):
    errors = studies(300, 5, seeds)
    errors[:, 1] -= effect
    errors[:, 2] += effect
    assert np.mean([verdicts(study)[:2] == ["better", "worse"] for study in errors]) > 0.9


def sequential(errors):
    """The verdicts on (variants, seeds) under a design that gives seeds to open ones alone."""
    design, (base, *others) = Design(looks=looks_up_to(errors.shape[1])), errors.tolist()
    counts = dict.fromkeys(range(len(others)), 0)
    undecided = list(counts)
    for look in design.looks:
        counts |= dict.fromkeys(undecided, look)
        found = compare(
            {at: list(zip(others[at][:n], base[:n], strict=True)) for at, n in counts.items()}, (), design
        )
        if not (undecided := [at for at in found if found[at].verdict == OPEN]):
            break
    return [comparison.verdict for comparison in found.values()]


def simulated(count, means, spreads, budget):
    """With as many seeds as the budget's default cap."""
    shape = count, len(means), seed_range(budget, None, None)[1]
    return np.random.default_rng(1).normal(np.c_[means], np.c_[spreads], shape)


def is_false(verdict, change):
    return {"better": change >= 0, "worse": change <= 0, "same within ±10%": abs(change) >= 10}.get(
        verdict, False
    )


@pytest.mark.parametrize(
    ("means", "spreads"),
    [
        ([100] * 5, [20] * 5),
        ([100] * 5, [2, 20, 2, 2, 2]),
        ([100] * 5, [20, 2, 2, 2, 2]),
        ([100, 110, 90, 110, 90], [3] * 5),  # On the margin, where "same" is false
        ([100, 110, 90, 110, 100], [1, 2, 2, 2, 30]),
    ],
)
@pytest.mark.parametrize("budget", ["quick", "paper"])
def test_adding_seeds_to_open_comparisons_keeps_false_verdicts_at_5_percent(budget, means, spreads):
    count, changes = 250, np.subtract(means[1:], means[0])
    false = sum(
        any(map(is_false, sequential(study), changes, strict=True))
        for study in simulated(count, means, spreads, budget)
    )
    assert stats.binomtest(false, count, 0.05, alternative="greater").pvalue > 0.05


@pytest.mark.parametrize(("change", "verdict"), [(-15, "better"), (15, "worse"), (0, "same within ±10%")])
@pytest.mark.parametrize("budget", ["quick", "paper"])
def test_the_default_cap_finds_3_standard_deviations_and_sameness(budget, change, verdict):
    errors = simulated(150, [100, 100 + change, 100, 100, 100], [5 if change else 4] * 5, budget)
    assert np.mean([sequential(study)[0] == verdict for study in errors]) > 0.8


def test_the_seeds_that_an_open_comparison_asks_for_decide_it():
    def comparison(count):
        changes = np.arange(count) - (count - 1) / 2
        return compare({0: [(108 + each, 100.0) for each in 12 * changes / changes.std(ddof=1)]})[0]

    needed = 3 + comparison(3).more_seeds
    assert (comparison(needed - 1).verdict, comparison(needed).verdict) == (OPEN, "worse")


def test_a_variant_that_lost_a_trial_is_not_the_same():
    pairs = [(9.0, 9.1), (9.1, 9.0), (9.0, 9.0), (9.05, 9.0)]
    assert compare({0: pairs})[0].verdict == "same within ±10%"
    assert compare({0: [*pairs, (None, 9.0)]})[0].verdict == "no verdict"


@given(st.integers(4, 500))
def test_looks_rise_from_3_seeds_to_the_cap(most):
    looks = looks_up_to(most)
    assert (looks[0], looks[-1]) == (3, most) and all(a < b <= 1.5 * a for a, b in itertools.pairwise(looks))


@pytest.mark.parametrize("scenes", [3, 12])
def test_intervals_over_scenes_cover_the_mean_of_all_scenes(scenes):
    rng, of_frame, covered = np.random.default_rng(0), np.repeat(np.arange(scenes), 5), []
    for _ in range(1000):
        values = (
            rng.normal(size=scenes)[of_frame]
            + 0.3 * rng.normal(size=(4, 1))
            + 0.2 * rng.normal(size=(4, len(of_frame)))
        )
        found = over_scenes(values, of_frame.astype(str))
        covered.append(abs(found.mean) <= found.margin)
    assert 0.92 < np.mean(covered) < 0.98
    assert over_scenes(values, ["one"] * len(of_frame)) is None


def test_one_seed_gives_no_verdict_and_twins_no_difference():
    assert verdicts(np.array([[9.0], [1.0]])) == ["no verdict"]
    assert verdicts(np.array([[9.0, 7, 8], [9, 7, 8]])) == ["same within ±10%"]


def test_a_variant_cannot_win_on_the_seeds_that_it_survived():
    survivor = [(1.0, 9.0), (1.1, 9.0), (1.0, 9.0), (None, 9.0)]
    assert compare({0: survivor})[0].verdict == "no verdict"
    assert compare({0: [(20.0 if ours else None, theirs) for ours, theirs in survivor]})[0].verdict == "worse"


def test_a_lone_comparison_is_the_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 4))
    found, expected = compare({0: list(zip(ours, theirs, strict=True))})[0], stats.ttest_rel(ours, theirs)
    assert found.p == pytest.approx(expected.pvalue)
    assert found.change.mean + found.change.margin == pytest.approx(expected.confidence_interval().high)


def test_holm_by_hand():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx({"a": 0.06, "b": 0.03, "c": 0.06})


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_lies_between_no_correction_and_bonferroni(p_values):
    for at, adjusted in holm(dict(enumerate(p_values))).items():
        assert p_values[at] <= adjusted <= min(1, len(p_values) * p_values[at])


def test_intervals_cover_the_true_mean_95_times_in_100():
    estimates = [estimate(list(seeds)) for seeds in np.random.default_rng(0).normal(size=(4000, 3))]
    assert np.mean([abs(found.mean) <= found.margin for found in estimates]) == pytest.approx(0.95, abs=0.012)
    assert estimate([1.0]).margin is None and estimate([]) is None


@pytest.mark.parametrize("planted", ["stem", "rate", "guidance", "weight"])
def test_importance_finds_the_parameter_that_matters_in_20_trials(planted):
    rng, drawn = np.random.default_rng(0), []
    for _ in range(20):
        drawn.append(
            {
                "stem": str(rng.choice(["a", "b"])),
                "rate": rng.random(),
                "guidance": str(rng.choice(["a", "b"])),
            }
        )
        drawn[-1] |= {"weight": rng.random()} if drawn[-1]["guidance"] == "a" else {}
    levels = [each.get(planted, 0.5) for each in drawn]
    errors = 1000 * (1 + np.array([{"a": 0, "b": 1}.get(level, level) for level in levels])) + rng.normal(
        0, 20, 20
    )
    shares = importance(drawn, errors)
    assert next(iter(shares)) == planted and sum(shares.values()) == pytest.approx(1)
