"""An ablation's plots."""

import functools
import json
import operator
import re
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from dcae_core.metrics import CONFIDENT_SCORES
from dcae_platform.plan import short_key
from dcae_platform.report import columns
from dcae_platform.report.canvas import COLOURS, Plot, log_if_wide, panels, rendered, styled, svg
from dcae_platform.report.columns import Column
from dcae_platform.report.further_columns import objective_column
from dcae_platform.report.pictures import ranges_m
from dcae_platform.report.summary import Summary
from dcae_platform.results.table import StudyResults

CURVE = "curve_"  # How the name of a curve's plot begins
_MAX_PANELS, _MAX_CURVES = 24, 10
_STARTS = ("untrained", "before fine-tuning")


def plots(results: StudyResults, summaries: Sequence[Summary]) -> dict[str, Plot]:
    """By the names of their files."""
    drawn = {each.__name__: each(results, summaries) for each in (trends, intervals, regions, sparsification)}
    return {name: plot for name, plot in drawn.items() if plot} | curves(results, summaries)


@styled()
def trends(results: StudyResults, summaries: Sequence[Summary]) -> Plot | None:
    """The error over each numeric setting, with a line for each variant: the paper's Figure 6."""
    plan, goal = results.plan, objective_column(results)
    lines: dict[tuple[str, str], dict[str, dict[float, Summary]]] = {}
    for axis in plan.axes:
        is_factor = any(axis in row.first.factors for row in summaries)
        for row in (row for row in summaries if row.of(goal.score)):
            cell = row.first
            if (axis not in cell.factors if is_factor else cell.reference) or cell.variant in _STARTS:
                continue
            others = ", ".join(f"{short_key(k)}={level}" for k, level in cell.factors.items() if k != axis)
            if (x := _setting(results.by_trial[cell.trial_id].config, axis)) is not None:
                lines.setdefault((axis, others), {}).setdefault(cell.variant * is_factor, {})[x] = row
    if not lines:
        return None
    figure, grid = panels(plan, min(len(lines), _MAX_PANELS), 3.4)
    for axes, ((axis, others), named) in zip(grid, lines.items(), strict=False):
        drawn = []
        for rows in named.values():
            xs = sorted(rows)
            seeds = [_values(rows[x], goal) for x in xs]
            style = "--" if rows[xs[0]].first.reference else "o-"
            drawn += axes.plot(xs, [np.mean(values) for values in seeds], style, markersize=4)
            low, high = (list(map(edge, seeds)) for edge in (min, max))
            axes.fill_between(xs, low, high, color=drawn[-1].get_color(), alpha=0.15, linewidth=0)
        ticks = sorted({x for rows in named.values() for x in rows})
        positive = [x for x in ticks if x > 0]
        if len(positive) > 2 and np.ptp(np.diff(np.log(positive))) < 0.5 * np.ptp(np.log(positive)) / len(
            positive
        ):
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.9)  # The levels grow by a ratio.
        axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
        axes.set(title=others, xlabel=short_key(axis), ylabel=goal.heading)
        if any(named):
            axes.legend(drawn, named)
        log_if_wide(axes)
    return rendered(figure)


@styled()
def intervals(results: StudyResults, summaries: Sequence[Summary]) -> Plot:
    """Each seed's objective, the mean and its interval, with IP-Basic on the same input for scale."""
    groups, goal = _groups(summaries), objective_column(results)
    figure, grid = panels(results.plan, len(groups), 1.2 + 0.3 * max(map(len, groups.values())))
    anchors = [row for row in summaries if row.first.reference and row.first.variant == "ip-basic"]
    for axes, (group, rows) in zip(grid, groups.items(), strict=True):
        for position, summary in enumerate(rows):
            if mean := summary.of(goal.score):
                margin = None if mean.margin is None else mean.margin * goal.scale
                axes.errorbar(
                    mean.mean * goal.scale, position, xerr=margin, fmt="o", color=f"C{position}", capsize=4
                )
                seeds = _values(summary, goal)
                axes.plot(seeds, [position] * len(seeds), "k|", alpha=0.6)
        for anchor in anchors:
            if anchor.first.factors.items() <= rows[0].first.factors.items() and (
                score := anchor.of(goal.score)
            ):
                axes.axvline(score.mean * goal.scale, color="grey", linestyle="--")
        axes.set_yticks(range(len(rows)), [summary.first.variant for summary in rows])
        axes.set(title=group, xlabel=goal.heading, ylim=(len(rows) - 0.5, -0.5))
    return rendered(figure)


@styled()
def regions(results: StudyResults, summaries: Sequence[Summary]) -> Plot:
    """RMSE by distance as lines, and near and off edges as dots beside them."""
    data, groups = results.plan.data, _groups(summaries)
    bands = [c for c in columns.by_distance(data) if any(row.of(c.score) for row in summaries)]
    shown = bands + columns.by_region(data)[2:]
    figure, grid = panels(results.plan, len(groups), _room_for_legend(groups.values()))
    for axes, (group, rows) in zip(grid, groups.items(), strict=True):
        drawn = []
        for position, row in enumerate(rows):
            values = [value.mean * c.scale if (value := row.of(c.score)) else np.nan for c in shown]
            drawn += axes.plot(values[: len(bands)], ".-", color=f"C{position}")
            axes.plot(
                range(len(bands), len(shown)), values[len(bands) :], "o", color=f"C{position}", markersize=4
            )
        axes.set_xticks(range(len(shown)), [c.name.replace(" ", "\n", 1) for c in shown], fontsize=8)
        axes.set(title=group, ylabel=columns.rmse_column(data).heading)
        axes.legend(drawn, [row.first.variant for row in rows], fontsize=8)
        log_if_wide(axes)
    return rendered(figure)


@styled()
def sparsification(results: StudyResults, summaries: Sequence[Summary]) -> Plot | None:
    """The RMSE as the least confident pixels are dropped, for the rows that give a confidence."""
    rmse = columns.rmse_column(results.plan.data)
    if not (rows := [row for row in summaries if row.of("ause_mm")][: len(COLOURS)]):
        return None
    figure, [axes] = panels(results.plan, 1, 3.4)
    kept, drawn = {"rmse_mm": 1.0} | CONFIDENT_SCORES, []
    for row in rows:
        values = [value.mean * rmse.scale if (value := row.of(name)) else np.nan for name in kept]
        drawn += axes.plot(
            [100 * (1 - share) for share in kept.values()], values, ".--" if row.first.reference else ".-"
        )
    axes.set(xlabel="least confident pixels dropped, %", ylabel=rmse.heading)
    axes.legend(
        drawn, [", ".join(filter(None, [row.first.name, row.first.group])) for row in rows], fontsize=8
    )
    log_if_wide(axes)
    return rendered(figure)


@styled()
def curves(results: StudyResults, summaries: Sequence[Summary]) -> dict[str, Plot]:
    """Each curve's mean over the seeds that completed, in a band from the lowest to the highest."""
    rmse = columns.rmse_column(results.plan.data)
    names = dict.fromkeys(point.name for result in results.by_trial.values() for point in result.curve)
    others = [(name, name.replace("/", ": "), 1.0) for name in names if not name.startswith("curve/")]
    wanted = [("curve/rmse_mm", rmse.heading, rmse.scale), *others][:_MAX_CURVES]
    by_name: dict[str, Plot] = {}
    for name, label, scale in wanted:
        found: dict[str, dict[tuple[int, str], list[dict[int, float]]]] = {}
        for group, rows in _groups(summaries).items():
            for position, row in enumerate(rows):
                seeds = (results.by_trial[cell.trial_id] for cell in row.cells if cell.seed in row.scores)
                if kept := [curve for result in seeds if (curve := result.curve_of(name))]:
                    found.setdefault(group, {})[position, row.first.variant] = kept
        if not found:
            continue
        figure, grid = panels(results.plan, len(found), _room_for_legend(found.values()))
        for axes, (group, lines) in zip(grid, found.items(), strict=True):
            drawn = []
            for (position, _), kept in lines.items():
                steps = sorted(set.intersection(*map(set, kept)))
                values, colour = (
                    scale * np.array([[curve[step] for curve in kept] for step in steps]),
                    f"C{position}",
                )
                drawn += axes.plot(steps, values.mean(1), color=colour, marker="." if len(steps) < 12 else "")
                axes.fill_between(steps, values.min(1), values.max(1), color=colour, alpha=0.15, linewidth=0)
            axes.set(title=group, xlabel="step", ylabel=label)
            axes.legend(drawn, [variant for _, variant in lines])
            log_if_wide(axes)
        stem = CURVE + re.sub(r"[^a-z0-9]+", "_", name.removeprefix("curve/").lower())[:60]
        by_name[f"{stem}_{len(by_name)}" if stem in by_name else stem] = rendered(figure)
    return by_name


@functools.cache
@styled()
def colour_scales(*, indoor: bool) -> bytes:
    figure = Figure(figsize=(11, 0.65), layout="constrained")
    scales = zip(("depth, m", "absolute error, m"), ranges_m(indoor=indoor), ("turbo", "plasma"), strict=True)
    for axes, (label, limits, colours) in zip(figure.subplots(1, 2), scales, strict=True):
        bar = figure.colorbar(
            ScalarMappable(LogNorm(*limits), colormaps[colours]), axes, orientation="horizontal"
        )
        bar.set_label(label)
        bar.ax.xaxis.set_major_locator(ticker.LogLocator(subs=[1, 2, 5]))
        bar.ax.xaxis.set_major_formatter("{x:g}")
        bar.minorticks_off()
    return svg(figure)


def _room_for_legend(entries: Iterable[Sized]) -> float:
    """The height of a panel, in inches."""
    return max(3.1, 1 + 0.2 * max(map(len, entries)))


def _values(row: Summary, column: Column) -> list[float]:
    return [
        value * column.scale
        for scores in row.scores.values()
        if (value := scores.get(column.score)) is not None
    ]


def _groups(summaries: Sequence[Summary]) -> dict[str, list[Summary]]:
    """The rows by the title of their panel, which holds only as many as there are colours."""
    groups: dict[str, list[Summary]] = {}
    for summary in summaries:
        if not summary.first.reference:
            groups.setdefault(summary.first.group, []).append(summary)
    most = len(COLOURS)
    return {
        group + f" (the first {most} of {len(rows):,} variants)" * (len(rows) > most): rows[:most]
        for group, rows in list(groups.items())[:_MAX_PANELS]
    }


def _setting(config: str, key: str) -> Any:
    """None for a variant whose method has no such setting."""
    try:
        return functools.reduce(operator.getitem, key.split("."), json.loads(config))
    except KeyError:
        return None
