"""How much each parameter of a search matters."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

FEWEST_TRIALS = 8


def importance(drawn: Sequence[Mapping[str, Any]], errors: Sequence[float]) -> dict[str, float]:
    """Each parameter's share of what a random forest explains of the log error, the largest first.

    Optuna's default, PED-ANOVA, favours continuous parameters at the size of a search: with 20 trials, it
    put a planted categorical effect first in 2 of 30 simulations, and this in all.
    """
    from sklearn.ensemble import RandomForestRegressor

    features, owners = [], []
    for name in dict.fromkeys(name for parameters in drawn for name in parameters):
        active = [parameters[name] for parameters in drawn if name in parameters]
        numeric = all(isinstance(value, int | float) for value in active)
        # Where its branch was not taken it gets an ordinary value, or it would take the branch's credit.
        ordinary = statistics.median_low(active) if numeric else statistics.mode(active)
        values = [parameters.get(name, ordinary) for parameters in drawn]
        columns = [values] if numeric else [[v == level for v in values] for level in dict.fromkeys(values)]
        features += columns
        owners += [name] * len(columns)
    forest = RandomForestRegressor(200, random_state=0).fit(
        np.array(features, float).T, np.log1p(errors) if min(errors) >= 0 else errors
    )
    shares = dict.fromkeys(owners, 0.0)
    for name, share in zip(owners, forest.feature_importances_, strict=True):
        shares[name] += float(share)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def settled(drawn: Sequence[Mapping[str, Any]], complete: Sequence[Mapping[str, Any]]) -> list[str]:
    """The parameters that were varied, but have one value in all the trials that completed."""

    def values(trials: Sequence[Mapping[str, Any]], name: str) -> set[str]:
        return {repr(each[name]) for each in trials if name in each}

    names = dict.fromkeys(name for each in complete for name in each)
    return [name for name in names if len(values(complete, name)) == 1 < len(values(drawn, name))]
