"""Scoring depth maps from any source. Needs no PyTorch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dcae_core.metrics import Scores, score_frame
from dcae_platform.console import PROGRESS
from dcae_storage import pairs, plausibility, predictions
from dcae_storage.errors import DataError
from dcae_storage.formats import depth_maps
from dcae_storage.index import SYNTHETIC_MARKER
from dcae_storage.layouts.base import Role
from dcae_storage.layouts.kitti import pairing_name
from dcae_storage.plausibility import Depths
from dcae_storage.reader import Reader, Stated
from dcae_storage.recognition import open_files
from dcae_storage.work import threaded

# Scales of 256, 1000 and 4000 are about 4 times apart.
_SUSPECT_RATIO = 3.0


def score_files(
    pred: Path, truth: Path, sparse: Path | None, stated: Stated
) -> tuple[list[Scores], dict[str, Any]]:
    """Each frame's scores, and what they are scores of."""
    reader, truths = _ground_truth(truth, stated)
    predicted = pairs.partners(truths, pred, progress=PROGRESS)
    inputs = pairs.partners(truths, sparse, "velodyne_raw") if sparse else None

    def read(role: Role, path: Path) -> tuple[np.ndarray, Depths]:
        depth_m = reader.metres(role, path, values := reader.values(path), None)
        return depth_m, Depths.of(reader, role, values, depth_m)

    def score(name: str) -> tuple[Scores, float, Depths]:
        truth_m, depths = read("truth", truths[name])
        if not depths.count:
            raise DataError(f"{truths[name]} holds no depth, so it cannot be scored. Remove it.")
        if pile := plausibility.pile_fault(reader, depths):
            raise DataError(f"In {truths[name]}, {pile}")
        maps_m = {predicted[name]: (predicted_m := prediction_m(predicted[name], reader.scale()))}
        sparse_m = maps_m.setdefault(inputs[name], read("sparse", inputs[name])[0]) if inputs else None
        for path, depth_m in maps_m.items():
            if depth_m.shape != truth_m.shape:
                sizes = ["x".join(map(str, array.shape[::-1])) for array in (depth_m, truth_m)]
                raise DataError(f"{path} is {sizes[0]}, but its ground truth is {sizes[1]}. Use that size.")
        both = (predicted_m > 0) & (truth_m > 0)
        ratio = float(np.median(predicted_m[both] / truth_m[both])) if both.any() else 1.0
        return score_frame(predicted_m, truth_m, sparse_m), ratio, depths

    scores, ratios, depths = zip(
        *PROGRESS.track(threaded(score, truths), len(truths), "Scoring"), strict=True
    )
    if not 1 / _SUSPECT_RATIO < (ratio := float(np.median(ratios))) < _SUSPECT_RATIO:
        PROGRESS.note(
            f"Implausible range: the predictions are typically {ratio:.3g} times the ground truth. "
            f"Has one of them another scale than {reader.scale():g} to the metre?"
        )
    typical = sorted(depths, key=lambda each: each.far_m)[len(depths) // 2]
    unusual = plausibility.range_fault(reader, typical) or plausibility.range_remark(reader, typical)
    for remark in filter(None, {unusual, *map(plausibility.dropped_remark, depths)}):
        PROGRESS.note(f"{truth}: {remark}")
    marked = any((folder / SYNTHETIC_MARKER).exists() for folder in (truth, *truth.resolve().parents))
    return list(scores), {"data": str(truth), "synthetic": marked or reader.layout.synthetic}


def _ground_truth(folder: Path, stated: Stated) -> tuple[Reader, dict[str, Path]]:
    """Of a data set, under the names of its inputs; or else every map in the folder."""
    reader, found = open_files(folder.resolve(), replace(stated, truth_scale=stated.depth_scale))
    files = {
        pairing_name(f"{each.name}.png"): found.layout.file(each.truth) for each in found.frames if each.truth
    }
    if not files or any(frame.truth and frame.truth.startswith("../") for frame in found.frames):
        return reader, pairs.depth_files(folder, "groundtruth")
    return reader, {name: Path(str(file)) for name, file in files.items()}


def prediction_m(path: Path, scale: float) -> np.ndarray:
    """As in the devkit, every code of a prediction is a depth."""
    content = depth_maps.read_content(path)
    if not isinstance(values := depth_maps.read_values(path, content), np.ndarray):
        raise DataError(f"{path} is a point cloud. Give depth maps as predictions.")
    own = predictions.scale_of(path, content) if predictions.is_marked_png(content) else None
    return depth_maps.to_metres(values, own or scale, ())
