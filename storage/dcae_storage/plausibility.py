"""Whether a frame's depth can be what its file is taken for. `check` and `predict` judge by this alike."""

from dataclasses import dataclass

import numpy as np

from dcae_storage.formats.clouds import Cloud
from dcae_storage.layouts.base import Role
from dcae_storage.reader import Reader

_PILE_SHARE, _PILE_GAP, _LEAST_LEVELS = 0.01, 1.5, 20
# The nearest of the usual scales, 4000 and 5000, are 1.25 apart. Measurements agree far better.
_OTHER_SCALE, _STEADY, _LEAST_SHARED = 1.15, 0.1, 20
_FAR_OTHER_SCALE, _SAMPLED_POINTS = 2.4, 5000


@dataclass(frozen=True)
class Depths:
    """What a depth file holds."""

    count: int
    nearest_m: float = np.nan
    far_m: float = np.nan  # The depth that a tenth of the points exceed
    farthest_m: float = np.nan
    scaled: bool = False  # Whether the file holds codes, so that its metres rest on a scale
    whole: bool = False  # Whether it holds floats that are all whole numbers
    dropped: float | None = None  # An invalid code that it has
    pile: float | None = None  # A value that looks like one

    @classmethod
    def of(cls, reader: Reader, role: Role, values: np.ndarray | Cloud, depth_m: np.ndarray) -> Depths:
        points_m = depth_m.take(np.flatnonzero(depth_m > 0))  # Several times quicker than a mask
        stored = None if isinstance(values, Cloud) else values
        codes = () if stored is None else filter(None, reader.invalid_codes)
        dropped = next((code for code in codes if np.any(stored == code)), None)
        if not points_m.size:
            return cls(0, dropped=dropped)
        some_m, farthest_m = points_m[:: 1 + points_m.size // _SAMPLED_POINTS], float(points_m.max())
        scaled, rest_m = stored is not None and stored.dtype.kind != "f", some_m[some_m < farthest_m]
        piled = (
            stored is not None
            and len(some_m) - len(rest_m) >= max(_PILE_SHARE * len(some_m), 5)
            and farthest_m > _PILE_GAP * rest_m.max(initial=0)
            and len(np.unique(rest_m)) > _LEAST_LEVELS
        )
        pile = round(farthest_m * reader.scale(role)) if scaled else farthest_m
        whole = stored is not None and not scaled and _are_codes(some_m)
        far_m, nearest_m = float(np.quantile(some_m, 0.9)), float(points_m.min())
        return cls(
            points_m.size, nearest_m, far_m, farthest_m, scaled, whole, dropped, pile if piled else None
        )


def _are_codes(values: np.ndarray) -> bool:
    return bool((values == values.round()).all()) and len(np.unique(values)) > _LEAST_LEVELS


def range_fault(reader: Reader, depths: Depths) -> str | None:
    """A scene can be as near as it likes, but some ranges are more likely a wrong unit."""
    layout, start = reader.layout, f"a tenth of the points lie beyond {depths.far_m:,.1f} m"
    unusual, impossible = depths.far_m > layout.usual_far_m[1], depths.far_m > layout.farthest_m
    if depths.scaled and (impossible or (unusual and not reader.stated.depth_scale)):
        otherwise = "" if impossible else f" If it is that far, give --depth-scale {reader.scale():g}."
        return (
            f"implausible range. At {reader.scale():g} to the metre, {start}. For millimetres, give "
            f"--depth-scale 1000.{otherwise}"
        )
    if impossible or (unusual and depths.whole and reader.stated.depth_scale != layout.depth_scale):
        otherwise = "" if impossible else f" If it is that far, give --depth-scale {layout.depth_scale:g}."
        return (
            f"implausible range: {start}. Floats and point clouds must be in metres; save other units as "
            f"integers, and give --depth-scale.{otherwise}"
        )
    return None


def range_remark(reader: Reader, depths: Depths) -> str | None:
    low_m, high_m = reader.layout.usual_far_m
    if depths.far_m > high_m and not (depths.scaled or reader.stated.depth_scale):
        return f"a tenth of the points lie beyond {depths.far_m:,.0f} m. Floats and scans count as metres."
    if depths.far_m < low_m and depths.scaled and not reader.stated.depth_scale:
        return (
            f"implausible range. At {reader.scale():g} to the metre, nine tenths of the points lie within "
            f"{depths.far_m:.2g} m. If the files have another scale, such as 1 for whole metres, "
            "give --depth-scale."
        )
    return None


def pile_fault(reader: Reader, depths: Depths) -> str | None:
    if depths.pile is None or reader.stated.invalid is not None:
        return None
    return (
        f"many points have the value {depths.pile:g}, far beyond all others. If that means no measurement, "
        f"give --invalid {depths.pile:g}; if it is depth, give --invalid 0."
    )


def dropped_remark(depths: Depths) -> str | None:
    if depths.dropped is None:
        return None
    return f"the value {depths.dropped:g} means invalid or saturated, so those pixels count as missing."


def scale_ratio(reader: Reader, sparse_m: np.ndarray, truth_m: np.ndarray) -> float | None:
    """The ground truth over the input, where that shows them to have different scales."""
    points = np.flatnonzero(sparse_m > 0)
    ratios = truth_m.take(points) / sparse_m.take(points)
    if len(ratios := ratios[ratios > 0]) >= _LEAST_SHARED:
        low, ratio, high = np.quantile(ratios, [0.25, 0.5, 0.75]).tolist()
        steady = high - low < _STEADY * ratio
        return ratio if steady and abs(np.log(ratio)) > np.log(_OTHER_SCALE) else None
    # Without shared pixels there is only a rough sign, which the user's word overrules.
    if reader.stated.truth_scale or min(len(points), int(np.count_nonzero(truth_m))) < 5 * _LEAST_SHARED:
        return None
    typical = float(np.median(truth_m[truth_m > 0]) / np.median(sparse_m.take(points)))
    return typical if abs(np.log(typical)) > np.log(_FAR_OTHER_SCALE) else None
