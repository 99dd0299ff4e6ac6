"""A search's plots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dcae_platform.plan import short_key
from dcae_platform.records.trial import TrialResult
from dcae_platform.report.canvas import Plot, log_if_wide, panels, rendered, styled
from dcae_platform.report.further_columns import objective_column
from dcae_platform.report.importance import FEWEST_TRIALS, importance
from dcae_platform.results.table import StudyResults

_COLOURS = {"complete": "C0", "pruned": "darkgrey"}


def plots(results: StudyResults) -> dict[str, Plot]:
    """By the names of their files."""
    return {each.__name__: plot for each in (history, parameters) if (plot := each(results))}


@styled()
def history(results: StudyResults) -> Plot:
    """The best error so far, each trial's curve, and error against latency."""
    plan, goal = results.plan, objective_column(results)
    figure, (progress, curves, costs) = panels(plan, 3, 3.4)
    trials = [results.by_trial[cell.trial_id] for cell in plan.trials]
    numbers = [int(cell.variant.removeprefix("trial ")) for cell in plan.trials]
    errors = np.array([_value(trial, goal.score) * goal.scale for trial in trials])
    progress.plot(numbers, errors, "o", label="complete")
    progress.step(
        numbers,
        (np.fmax if plan.objective.maximise else np.fmin).accumulate(errors),
        where="post",
        color="C1",
        label="best so far",
    )
    for state, marker in (("pruned", "|"), ("diverged", "x"), ("failed", "+")):
        # On the axis, since they have no score that could be set beside the others.
        if at := [number for number, trial in zip(numbers, trials, strict=True) if trial.state == state]:
            progress.plot(
                at,
                [0.02] * len(at),
                marker,
                color="grey",
                label=state,
                transform=progress.get_xaxis_transform(),
            )
    progress.set(title="History", xlabel="trial", ylabel=f"held-out {goal.heading}")
    progress.xaxis.set_major_locator(MaxNLocator(integer=True))
    progress.legend()

    for trial in trials:
        curve = trial.curve_of(f"curve/{goal.score}")
        curves.plot(
            list(curve),
            np.array(list(curve.values())) * goal.scale,
            ".-",
            color=_COLOURS.get(trial.state, "C3"),
            linewidth=1,
        )
    curves.set(title="Curves; pruned trials are grey", xlabel="step")

    latencies = np.array([trial.latency_ms or np.nan for trial in trials])
    costs.plot(latencies, errors, "o")
    costs.set(title="Error and latency", xlabel="latency ms")
    if plan.search and plan.search.latency:
        position = {cell.trial_id: at for at, cell in enumerate(plan.trials)}
        front = [position[trial_id] for trial_id in plan.search.front]
        costs.plot(
            latencies[front], errors[front], "o-", color="C1", drawstyle="steps-pre", label="Pareto front"
        )
        costs.legend()
    for axes in (progress, curves, costs):
        log_if_wide(axes)
    return rendered(figure)


@styled()
def parameters(results: StudyResults) -> Plot | None:
    """How much each parameter matters, and the errors that this is judged by.

    Those are the errors at the first rung, which pruned trials have too. The few that complete did well, and
    say little of what makes a trial do badly.
    """
    plan, goal = results.plan, objective_column(results)
    rungs = plan.search.rungs if plan.search else []
    drawn, errors, colours = [], [], []
    for cell in plan.trials:
        result = results.by_trial[cell.trial_id]
        curve = result.curve_of(f"curve/{goal.score}")
        value = curve.get(rungs[0], np.nan) if rungs else _value(result, goal.score)
        if result.state in _COLOURS and not np.isnan(value):
            drawn.append(cell.sampled)
            errors.append(value)
            colours.append(_COLOURS[result.state])
    if len(drawn) < FEWEST_TRIALS:
        return None
    shares = importance(drawn, errors)
    figure, (bars, *slices) = panels(plan, 1 + len(shares), 2.3)
    bars.barh([short_key(key) for key in shares], list(shares.values()))
    bars.invert_yaxis()
    bars.set(xlabel="importance")
    for axes, key in zip(slices, shares, strict=True):
        points = zip(drawn, errors, colours, strict=True)
        _slice(
            axes, [(each[key], value * goal.scale, colour) for each, value, colour in points if key in each]
        )
        axes.set(xlabel=short_key(key), ylabel=goal.heading)
    return rendered(figure)


def _value(result: TrialResult, score: str) -> float:
    value = result.scores.get(score) if result.scores else None
    return np.nan if value is None else value


def _slice(axes: Axes, points: list[tuple[Any, float, str]]) -> None:
    numeric = all(isinstance(point[0], int | float) for point in points)
    values, errors, colours = zip(*sorted(points, key=lambda p: p[0] if numeric else str(p[0])), strict=True)
    continuous = numeric and (isinstance(values[0], float) or len(set(values)) > 8)
    axes.scatter(values if continuous else list(map(str, values)), errors, c=colours, s=14)
    if continuous and 0 < 10 * values[0] < values[-1]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.15)
    log_if_wide(axes)
