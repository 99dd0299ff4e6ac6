"""The report's plots, as PNG bytes. Each names its data, so that it stays labelled when copied out."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from dcae_platform.report.pictures import DEPTH_RANGE_M, ERROR_RANGE_M
from dcae_platform.report.statistics import Summary
from dcae_platform.results import StudyResults

# Without mathtext, a dollar sign in a variant's name stays a dollar sign.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@rc_context(_STYLE)
def intervals(results: StudyResults, summaries: Sequence[Summary]) -> bytes:
    """Each seed's RMSE, the mean and its interval, with IP-Basic for scale."""
    groups = _groups(summaries)
    figure, panels = _panels(results, len(groups), 1.2 + 0.35 * max(map(len, groups.values())))
    anchor = next(
        (s.of("rmse_mm") for s in summaries if s.first.reference and s.first.variant == "ip-basic"), None
    )
    for axes, (group, rows) in zip(panels, groups.items(), strict=False):
        for position, summary in enumerate(rows):
            if mean := summary.of("rmse_mm"):
                axes.errorbar(mean.mean, position, xerr=mean.margin, fmt="o", color=f"C{position}", capsize=4)
                seeds = [scores.rmse_mm for scores in summary.scores.values()]
                axes.plot(seeds, [position] * len(seeds), "k|", alpha=0.6)
        if anchor:
            axes.axvline(anchor.mean, color="grey", linestyle="--", label="IP-Basic")
            axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        axes.set_yticks(range(len(rows)), [summary.first.variant for summary in rows])
        axes.set(title=group, xlabel="RMSE mm", ylim=(len(rows) - 0.5, -0.5))
    return _png(figure)


@rc_context(_STYLE)
def curves(results: StudyResults, summaries: Sequence[Summary], name: str, label: str) -> bytes:
    """A curve's mean over the seeds that completed, in a band from the lowest to the highest."""
    groups = _groups(summaries)
    figure, panels = _panels(results, len(groups), 3)
    for axes, (group, rows) in zip(panels, groups.items(), strict=False):
        lines, labels = [], []
        for position, summary in enumerate(rows):
            by_step: dict[int, list[float]] = {}
            for cell in (cell for cell in summary.cells if cell.seed in summary.scores):
                for point in results.by_trial[cell.trial_id].curve:
                    if point.name == name:
                        by_step.setdefault(point.step, []).append(point.value)
            if by_step:
                steps, values, colour = list(by_step), np.array(list(by_step.values())), f"C{position}"
                lines += axes.plot(steps, values.mean(1), color=colour, marker="." if len(steps) < 12 else "")
                axes.fill_between(steps, values.min(1), values.max(1), color=colour, alpha=0.15, linewidth=0)
                labels.append(summary.first.variant)
        axes.set(title=group, xlabel="step", ylabel=label)
        if lines:
            axes.legend(lines, labels, frameon=False)
            low, high = axes.dataLim.intervaly
            if low > 0 and high > 5 * low:
                axes.set_yscale("log", subs=[2, 5])
                axes.yaxis.set_major_formatter("{x:,g}")
                axes.yaxis.set_minor_formatter("{x:,g}")
    return _png(figure)


@rc_context(_STYLE)
def colour_scales() -> bytes:
    figure = Figure(figsize=(11, 0.65), layout="constrained")
    scales = [("depth, m", DEPTH_RANGE_M, "turbo"), ("absolute error, m", ERROR_RANGE_M, "plasma")]
    for axes, (label, limits, colours) in zip(figure.subplots(1, 2), scales, strict=True):
        bar = figure.colorbar(
            ScalarMappable(LogNorm(*limits), colormaps[colours]), axes, orientation="horizontal"
        )
        bar.set_label(label)
        bar.ax.xaxis.set_major_locator(ticker.LogLocator(subs=[1, 2, 5]))
        bar.ax.xaxis.set_major_formatter("{x:g}")
        bar.minorticks_off()
    return _png(figure)


def _groups(summaries: Sequence[Summary]) -> dict[str, list[Summary]]:
    groups: dict[str, list[Summary]] = {}
    for summary in summaries:
        if not summary.first.reference:
            groups.setdefault(summary.first.group, []).append(summary)
    return groups


def _panels(results: StudyResults, count: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = -(-count // columns)
    figure = Figure(figsize=(11, height * rows), layout="constrained")
    figure.suptitle(f"{results.plan.data.kind} data", color="grey", x=0.005, ha="left")
    return figure, [figure.add_subplot(rows, columns, position + 1) for position in range(count)]


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()
