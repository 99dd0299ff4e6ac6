"""What the report's plots share. Each names its data, so that it stays labelled when copied out."""

import io
from dataclasses import dataclass
from typing import Any

from matplotlib import colormaps, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from dcae_platform.plan import Plan

COLOURS = [colormaps["tab20"](at) for shade in (0, 1) for at in range(shade, 20, 2)]
# Without mathtext, a dollar sign in a variant's name stays a dollar sign.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "dcae",
}


def styled() -> Any:
    return rc_context(_STYLE)


def panels(plan: Plan, count: int, height: float, across: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2 if count == 4 else across)
    rows = -(-count // columns)
    figure = Figure(figsize=(11 if columns > 1 else 7, height * rows), layout="constrained")
    figure.suptitle(f"{plan.data.name} data", color="grey", x=0.005, ha="left")
    return figure, [figure.add_subplot(rows, columns, position + 1) for position in range(count)]


def log_if_wide(axes: Axes) -> None:
    """One collapsed trial would otherwise flatten all the others."""
    low, high = axes.dataLim.intervaly
    if low > 0 and high > 5 * low:
        axes.set_yscale("log", subs=[2, 5] if high < 1000 * low else [])
        plain_ticks(axes.yaxis)


def plain_ticks(axis: Axis) -> None:
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(ticker.StrMethodFormatter("{x:,g}"))


@dataclass(frozen=True)
class Plot:
    svg: bytes
    pdf: bytes


def rendered(figure: Figure) -> Plot:
    """Without dates, so that the same results give the same bytes."""
    vector, buffer = svg(figure), io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return Plot(vector, buffer.getvalue())


def svg(figure: Figure) -> bytes:
    """It fixes the layout, for which every saving would otherwise draw the figure twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
