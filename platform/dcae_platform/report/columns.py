"""Which scores a table shows, and in which units: KITTI's millimetres, or NYUv2's metres."""

from dataclasses import dataclass, replace

from dcae_core.metrics import DISTANCE_BANDS_M
from dcae_platform.data.label import DataLabel


@dataclass(frozen=True)
class Column:
    name: str
    score: str
    digits: int = 0
    unit: str = ""
    interval: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} {self.unit}".strip()

    @property
    def scale(self) -> float:
        """From the score's own unit to the one shown."""
        return 0.001 if self.unit == "m" else 1

    def text(self, value: float | None, sign: str = "-") -> str:
        return "" if value is None else f"{value * self.scale:{sign}z,.{self.digits}f}"

    def with_unit(self, value: float) -> str:
        return f"{self.text(value)} {self.unit}"


def _length(data: DataLabel, name: str, score: str) -> Column:
    return Column(name, score, 3, "m") if data.indoor else Column(name, score, 0, "mm")


def rmse_column(data: DataLabel) -> Column:
    return replace(_length(data, "RMSE", "rmse_mm"), interval=True)


def headline(data: DataLabel) -> list[Column]:
    if data.indoor:
        return [rmse_column(data), Column("REL", "rel", 3, interval=True), Column("δ1", "delta1", 3)]
    return [rmse_column(data), Column("MAE", "mae_mm", 0, "mm", interval=True)]


def further(data: DataLabel) -> list[Column]:
    if data.indoor:
        return [Column("δ2", "delta2", 3), Column("δ3", "delta3", 3), _length(data, "MAE", "mae_mm")]
    return [
        Column("iRMSE", "irmse_per_km", 2, "1/km"),
        Column("iMAE", "imae_per_km", 2, "1/km"),
        Column("REL", "rel", 4),
        Column("δ1", "delta1", 4),
    ]


def by_distance(data: DataLabel) -> list[Column]:
    return [
        _length(data, f"{low}-{high} m" if high < 1000 else f"over {low} m", score)
        for score, (low, high) in DISTANCE_BANDS_M.items()
    ]


def by_region(data: DataLabel) -> list[Column]:
    names = {
        "on input": "on_input",
        "off input": "off_input",
        "near edges": "near_edge",
        "off edges": "off_edge",
    }
    return [_length(data, name, f"{score}_rmse_mm") for name, score in names.items()]
