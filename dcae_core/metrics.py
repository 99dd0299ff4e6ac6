"""Scores as the KITTI depth devkit computes them: for each frame, then the plain mean over frames."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import cv2
import numpy as np

# The score of each band of true depth, which reaches from the first number up to the second.
DISTANCE_BANDS_M = {
    "rmse_0_2m_mm": (0, 2),
    "rmse_2_5m_mm": (2, 5),
    "rmse_5_10m_mm": (5, 10),
    "rmse_10_20m_mm": (10, 20),
    "rmse_20_40m_mm": (20, 40),
    "rmse_beyond_40m_mm": (40, math.inf),
}
_EDGE_WINDOW = np.ones((9, 9), np.uint8)
# A distant road passes the ratio too. But it changes by under 0.007 / m in the window, however far it is.
_EDGE_RATIO, _EDGE_PER_M = 1.15, 0.008


@dataclass(frozen=True)
class Scores:
    """None means undefined, as an error on input pixels is without an input."""

    rmse_mm: float
    mae_mm: float
    irmse_per_km: float
    imae_per_km: float
    rel: float  # mean |p - g| / g
    sq_rel: float  # mean (p - g)^2 / g^2
    delta1: float  # share with max(p / g, g / p) < 1.25
    delta2: float
    delta3: float
    coverage: float  # share of the ground truth that had a prediction before holes were filled
    log_rmse: float | None = None
    log_mae: float | None = None
    silog: float | None = None
    on_input_rmse_mm: float | None = None
    on_input_mae_mm: float | None = None
    on_input_rel: float | None = None
    off_input_rmse_mm: float | None = None
    off_input_mae_mm: float | None = None
    off_input_rel: float | None = None
    near_edge_rmse_mm: float | None = None
    off_edge_rmse_mm: float | None = None
    rmse_0_2m_mm: float | None = None
    rmse_2_5m_mm: float | None = None
    rmse_5_10m_mm: float | None = None
    rmse_10_20m_mm: float | None = None
    rmse_20_40m_mm: float | None = None
    rmse_beyond_40m_mm: float | None = None
    # Those of a confidence, and the user's own
    further: dict[str, float] = field(default_factory=dict)

    def get(self, name: str) -> float | None:
        return getattr(self, name) if name in SCORE_NAMES else self.further.get(name)

    def by_name(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in SCORE_NAMES} | self.further

    @property
    def collapsed(self) -> bool:
        """Whether this is the identity: it copies its input points and fails between them."""
        if self.on_input_rel is None or self.off_input_rel is None:
            return False
        return self.coverage < 0.5 or self.off_input_rel > max(0.15, 3 * self.on_input_rel)


SCORE_NAMES = [each.name for each in fields(Scores) if each.name != "further"]
# The sparsification curve: the RMSE on the most confident pixels, by the share of them that is kept
CONFIDENT_SCORES = {f"rmse_confident_{percent}_mm": percent / 100 for percent in range(90, 0, -10)}
CONFIDENCE_NAMES = ["ause_mm", *CONFIDENT_SCORES]
HIGHER_IS_BETTER = ("delta1", "delta2", "delta3", "coverage")


@dataclass(frozen=True)
class Metric:
    """A score by name. With a function, it is the user's own."""

    name: str
    function: Callable[..., float | None] | None = None


@dataclass(frozen=True)
class FrameScores:
    frame: str
    scores: Scores


@dataclass(frozen=True)
class CurvePoint:
    step: int
    name: str
    value: float


def fill_holes(depth_m: np.ndarray) -> np.ndarray:
    """The devkit's filling of an (H, W) prediction.

    A gap in a row takes the nearer of its two ends, and the outer values run to the borders: first along
    the rows, then along the columns. An empty row between two others stays empty, and scores as -1 m.
    """
    valid = depth_m > 0
    columns = np.arange(depth_m.shape[1], dtype=np.int32)
    ends = np.where(valid, depth_m, np.inf)
    left = np.maximum.accumulate(np.where(valid, columns, 0), axis=1)
    right = np.minimum.accumulate(np.where(valid, columns, columns[-1])[:, ::-1], axis=1)[:, ::-1]
    filled = np.minimum(np.take_along_axis(ends, left, 1), np.take_along_axis(ends, right, 1))
    if len(rows := np.flatnonzero(valid.any(axis=1))):
        filled[: rows[0]] = filled[rows[0]]
        filled[rows[-1] :] = filled[rows[-1]]
    return np.where(np.isinf(filled), -1, filled)


def near_edges(truth_m: np.ndarray, scored: np.ndarray | None = None) -> np.ndarray:
    """For each pixel of (H, W) that has ground truth, whether the truth jumps within 4 pixels of it.

    `scored` is those pixels' flat positions, for a caller that has them.
    """
    scored = np.flatnonzero(truth_m > 0) if scored is None else scored
    top, width = scored[0] // truth_m.shape[1], truth_m.shape[1]  # The sky above has none.
    truth_m, scored = np.asarray(truth_m[top:], np.float32), scored - top * width
    holed_m = np.full(truth_m.shape, np.inf, np.float32)
    holed_m.ravel()[scored] = truth_m.take(scored)
    farthest, nearest = (
        cv2.dilate(truth_m, _EDGE_WINDOW).take(scored),
        cv2.erode(holed_m, _EDGE_WINDOW).take(scored),
    )
    return (farthest > _EDGE_RATIO * nearest) & (1 / nearest - 1 / farthest > _EDGE_PER_M)


def score_frame(
    predicted_m: np.ndarray,
    truth_m: np.ndarray,
    sparse_m: np.ndarray | None = None,
    confidence: np.ndarray | None = None,
) -> Scores:
    """Score a finite (H, W) prediction on the pixels that have ground truth, of which there must be some."""
    if predicted_m.shape != truth_m.shape:
        raise ValueError(f"A prediction of shape {predicted_m.shape} for a truth of shape {truth_m.shape}")
    scored = np.flatnonzero(truth_m > 0)  # Taking by position is several times quicker than by a mask.
    predicted, truth = (each.take(scored).astype(np.float64) for each in (predicted_m, truth_m))
    coverage = _share(predicted > 0)
    if coverage < 1:
        predicted = fill_holes(predicted_m).take(scored).astype(np.float64)
    error_m, ratio = np.abs(predicted - truth), predicted / truth
    relative = error_m / truth
    inverse_error = np.abs(relative / predicted)

    optional = {}
    if predicted.min() > 0:
        log_error = np.log(ratio)
        optional["log_rmse"] = _rms(log_error)
        optional["log_mae"] = float(np.abs(log_error).mean())
        optional["silog"] = _rms(log_error - log_error.mean())
    edges = near_edges(truth_m, scored)
    regions = {"near_edge_rmse_mm": edges, "off_edge_rmse_mm": ~edges}
    regions |= {name: (low <= truth) & (truth < high) for name, (low, high) in DISTANCE_BANDS_M.items()}
    optional |= {
        name: 1000 * _rms(error_m.compress(pixels)) for name, pixels in regions.items() if pixels.any()
    }
    if sparse_m is not None:
        measured = sparse_m.take(scored) > 0
        for prefix, pixels in (
            ("on_input", np.flatnonzero(measured)),
            ("off_input", np.flatnonzero(~measured)),
        ):
            if len(pixels):
                optional[f"{prefix}_rmse_mm"] = 1000 * _rms(errors_m := error_m.take(pixels))
                optional[f"{prefix}_mae_mm"] = 1000 * float(errors_m.mean())
                optional[f"{prefix}_rel"] = float(relative.take(pixels).mean())
    delta1, delta2, delta3 = (
        _share((ratio < limit) & (predicted * limit > truth)) for limit in (1.25, 1.25**2, 1.25**3)
    )
    return Scores(
        rmse_mm=1000 * _rms(error_m),
        mae_mm=1000 * float(error_m.mean()),
        irmse_per_km=1000 * _rms(inverse_error),
        imae_per_km=1000 * float(inverse_error.mean()),
        rel=float(relative.mean()),
        sq_rel=_rms(relative) ** 2,
        delta1=delta1,
        delta2=delta2,
        delta3=delta3,
        coverage=coverage,
        further={} if confidence is None else sparsification(error_m, confidence.take(scored)),
        **optional,
    )


def sparsification(error_m: np.ndarray, confidence: np.ndarray) -> dict[str, float]:
    """How well a confidence ranks the absolute errors (N,).

    `ause_mm` is the area between the curve and the best possible one, which drops the largest errors first.
    """
    counts = np.maximum(np.rint(len(error_m) * np.array([*CONFIDENT_SCORES.values()])), 1)
    # Pixels of equal confidence count by their mean, so that their order decides nothing.
    _, level, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    sums = np.interp(counts, np.r_[0, sizes.cumsum()], np.r_[0, np.bincount(level, error_m**2).cumsum()])
    least = np.sort(error_m**2).cumsum()[counts.astype(int) - 1]
    curve_mm, best_mm = (1000 * np.sqrt(each / counts) for each in (sums, least))
    area_mm = float((curve_mm - best_mm).sum()) / (len(counts) + 1)
    return dict(zip(CONFIDENCE_NAMES, [area_mm, *curve_mm.tolist()], strict=True))


def mean_scores(frames: Sequence[Scores]) -> Scores:
    """The unweighted mean. Pooling the pixels would give another RMSE than the benchmark's."""
    rows = [frame.by_name() for frame in frames]
    means: dict[str, Any] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [value for row in rows if (value := row.get(name)) is not None]
        # A frame may lack the pixels of a region, but a log score without its worst frames would lie.
        if len(values) == len(rows) or (values and name not in ("log_rmse", "log_mae", "silog")):
            means[name] = math.fsum(values) / len(values)
    further = {name: means.pop(name) for name in list(means) if name not in SCORE_NAMES}
    return Scores(**means, further=further)


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", values, values) / len(values))


def _share(mask: np.ndarray) -> float:
    return int(np.count_nonzero(mask)) / len(mask)
