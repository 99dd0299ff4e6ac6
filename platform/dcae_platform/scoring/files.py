"""Scoring depth PNGs from any source. Needs no PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np

from dcae_core.metrics import Scores, score_frame
from dcae_platform.console import PROGRESS
from dcae_storage import codec, pairs
from dcae_storage.errors import DataError
from dcae_storage.index import SYNTHETIC_MARKER
from dcae_storage.work import threaded

# Scales of 256, 1000 and 4000 are about 4 times apart.
_SUSPECT_RATIO = 3.0


def score_files(
    pred: Path, truth: Path, sparse: Path | None, depth_scale: float | None
) -> tuple[list[Scores], dict[str, Any]]:
    """Each frame's scores, and what they are scores of."""
    truths = pairs.depth_files(truth, "groundtruth")
    predictions = pairs.partners(truths, pred, progress=PROGRESS)
    inputs = pairs.partners(truths, sparse, "velodyne_raw") if sparse else None
    scale = depth_scale or codec.KITTI_SCALE

    def score(name: str) -> tuple[Scores, float]:
        truth_m = codec.read_depth_m(truths[name], scale)
        if not truth_m.any():
            raise DataError(f"{truths[name]} holds no depth, so it cannot be scored. Remove it.")

        def beside(path: Path) -> np.ndarray:
            depth_m = codec.read_depth_m(path, scale)
            if depth_m.shape != truth_m.shape:
                sizes = ["x".join(map(str, array.shape[::-1])) for array in (depth_m, truth_m)]
                raise DataError(f"{path} is {sizes[0]}, but its ground truth is {sizes[1]}. Use that size.")
            return depth_m

        predicted_m = beside(predictions[name])
        both = (predicted_m > 0) & (truth_m > 0)
        ratio = float(np.median(predicted_m[both] / truth_m[both])) if both.any() else 1.0
        return score_frame(predicted_m, truth_m, beside(inputs[name]) if inputs else None), ratio

    scored = list(PROGRESS.track(threaded(score, truths), len(truths), "Scoring"))
    ratio = float(np.median([ratio for _, ratio in scored]))
    if not 1 / _SUSPECT_RATIO < ratio < _SUSPECT_RATIO:
        PROGRESS.note(
            f"Implausible range: the predictions are typically {ratio:.3g} times the ground truth. "
            f"Were they written at another scale than {scale:g} to the metre?"
        )
    synthetic = any((folder / SYNTHETIC_MARKER).exists() for folder in (truth, *truth.resolve().parents))
    return [scores for scores, _ in scored], {"data": str(truth), "synthetic": synthetic}
