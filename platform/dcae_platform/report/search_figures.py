"""A search's plots, as PNG bytes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dcae_platform.plan import short_key
from dcae_platform.report.canvas import log_if_wide, panels, png, styled
from dcae_platform.report.columns import rmse_column
from dcae_platform.results import StudyResults

_COLOURS = {"complete": "C0", "pruned": "darkgrey"}


@styled()
def history(results: StudyResults) -> bytes:
    """The best error so far, each trial's curve, and error against latency."""
    plan, rmse = results.plan, rmse_column(results.plan.data)
    figure, (progress, curves, costs) = panels(plan, 3, 3.4)
    trials = [results.by_trial[cell.trial_id] for cell in plan.trials]
    numbers = [int(cell.variant.removeprefix("trial ")) for cell in plan.trials]
    errors = np.array([trial.scores.rmse_mm * rmse.scale if trial.scores else np.nan for trial in trials])
    progress.plot(numbers, errors, "o", label="complete")
    progress.step(numbers, np.fmin.accumulate(errors), where="post", color="C1", label="best so far")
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
    progress.set(title="History", xlabel="trial", ylabel=f"held-out {rmse.heading}")
    progress.xaxis.set_major_locator(MaxNLocator(integer=True))
    progress.legend()

    for trial in trials:
        curve = trial.curve_of("curve/rmse_mm")
        curves.plot(
            list(curve),
            np.array(list(curve.values())) * rmse.scale,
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
    return png(figure)


@styled()
def parameters(results: StudyResults) -> bytes | None:
    """How much each parameter matters, and the errors that this is judged by."""
    plan = results.plan
    if not (plan.search and plan.search.importance):
        return None
    importance = plan.search.importance
    figure, (bars, *slices) = panels(plan, 1 + len(importance), 2.5, across=4)
    bars.barh([short_key(key) for key in importance], list(importance.values()))
    bars.invert_yaxis()
    bars.set(xlabel="importance")
    for axes, key in zip(slices, importance, strict=True):
        _slice(axes, results, key)
    return png(figure)


def _slice(axes: Axes, results: StudyResults, key: str) -> None:
    plan, rmse = results.plan, rmse_column(results.plan.data)
    points = []
    for cell in (cell for cell in plan.trials if key in cell.sampled):
        result = results.by_trial[cell.trial_id]
        curve = result.curve_of("curve/rmse_mm")
        if result.state in _COLOURS and curve:
            final = result.scores.rmse_mm if result.scores and plan.search and plan.search.latency else None
            early = curve.get(cell.steps // 4, curve[max(curve)])
            points.append((cell.sampled[key], (final or early) * rmse.scale, _COLOURS[result.state]))
    values, errors, colours = zip(
        *sorted(points, key=lambda point: (isinstance(point[0], str), point[0] or 0)), strict=True
    )
    continuous = all(isinstance(value, float) for value in values)
    axes.scatter(values if continuous else list(map(str, values)), errors, c=colours, s=14)
    if continuous and 0 < 10 * values[0] < values[-1]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.15)
    axes.set(xlabel=short_key(key), ylabel=rmse.heading)
    log_if_wide(axes)
