"""A model against the classical methods, on the inputs that other sensors and cameras would give.

python benchmarks/sensors.py --data KITTI [--model dcae-plus] [--split train]
"""

import argparse
import os

import numpy as np

from dcae_core.data.source import ALL, FrameSource
from dcae_core.metrics import Scores, mean_scores, score_frame
from dcae_platform.data.dataset import Data
from dcae_platform.model import Model, load

CLASSICAL = ["ip-basic", "ip-basic-multiscale", "nadaraya-watson", "fill", "nearest"]
# Each input's settings, and by how much the camera's resolution is multiplied
INPUTS: dict[str, tuple[dict[str, float], int]] = {
    "64 beams": ({}, 1),
    "32 beams": ({"evaluation.scan_lines": 32}, 1),
    "16 beams": ({"evaluation.scan_lines": 16}, 1),
    "5% of the points": ({"evaluation.kept_share": 0.05}, 1),
    "twice the resolution": ({}, 2),
}


def maps_of(frames: FrameSource, zoom: int) -> list[np.ndarray]:
    """Each frame's input and truth. A finer camera has the same points, with more pixels between them."""
    found = []
    for index in range(len(frames)):
        found.append(np.zeros((2, *np.multiply(frames.size(index), zoom)), np.float32))
        found[-1][:, ::zoom, ::zoom] = frames.sparse_m(index, ALL, ALL), frames.truth_m(index, ALL, ALL)
    return found


def scored(model: Model, maps: list[np.ndarray]) -> Scores:
    completed = ((model.predict(sparse_m, dense=True), truth_m) for sparse_m, truth_m in maps)
    return mean_scores(
        [score_frame(each.depth_m, truth_m, None, each.confidence) for each, truth_m in completed]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default=os.environ.get("DCAE_DATA"), help="Default: synthetic streets.")
    parser.add_argument("--model", default="dcae-plus")
    parser.add_argument("--split", help="Default: the validation frames.")
    given = parser.parse_args()
    data, model = Data.open(given.data, split=given.split), load(given.model)
    data.require_unseen(model.notes, given.model)
    print("| Input | RMSE / MAE mm | On its surest 90% | Best classical RMSE | Best classical MAE |")
    print("|---|---|---|---|---|")
    for name, (changes, zoom) in INPUTS.items():
        config = model.config.untrained().changed({"budget.validation_frames": 100} | changes)
        maps = maps_of(data.validation(config, build_cache=False), zoom)
        ours, theirs = scored(model, maps), {each: scored(load(each), maps) for each in CLASSICAL}
        best = [min((getattr(theirs[each], key), each) for each in theirs) for key in ("rmse_mm", "mae_mm")]
        surest = f"{sure_mm:,.0f}" if (sure_mm := ours.get("rmse_confident_90_mm")) else ""
        rivals = " | ".join(f"{error_mm:,.0f} (`{each}`)" for error_mm, each in best)
        print(f"| {name} | {ours.rmse_mm:,.0f} / {ours.mae_mm:,.0f} | {surest} | {rivals} |", flush=True)


if __name__ == "__main__":
    main()
