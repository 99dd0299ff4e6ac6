"""The error of learned poses, on a drive whose true poses are known.

    python benchmarks/poses.py KITTI SEQUENCE [STEPS]

It trains voiced-small on KITTI with its pose network. SEQUENCE holds image/, intrinsics.txt, and poses.txt
with a camera-to-world 3x4 matrix on each line. Each pair of consecutive frames is judged.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from dcae_core import hardware, presets
from dcae_core.config import Budget
from dcae_core.evaluator import evaluate
from dcae_core.layers.pose import PoseNetwork
from dcae_core.metrics import mean_scores
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_storage import codec
from dcae_storage.formats.calibration import read_calibration

_CROPS = 8  # Along the bottom half of a frame, of the size that it was trained on


@torch.no_grad()
def errors(network: PoseNetwork, root: Path, budget: Budget) -> np.ndarray:
    """For each crop: the translation's error as a share, the rotation's in degrees, and the true turn."""
    device, (height, width) = next(network.parameters()).device, (budget.crop_height, budget.crop_width)
    paths = sorted(root.glob("image/*"))
    images = [torch.tensor(codec.read_image(path, "RGB")).permute(2, 0, 1)[None].to(device) for path in paths]
    camera = torch.tensor(read_calibration(root / "intrinsics.txt").intrinsics, dtype=torch.float32)
    to_world = [np.vstack([row.reshape(3, 4), (0, 0, 0, 1)]) for row in np.loadtxt(root / "poses.txt")]
    top, found = (images[0].shape[2] - height) * 3 // 4, []
    for here, there in pairwise(range(len(paths))):
        true = np.linalg.solve(to_world[there], to_world[here])[:3]
        for left in np.linspace(0, images[0].shape[3] - width, _CROPS).astype(int):
            first, second = (images[at][..., top : top + height, left : left + width] for at in (here, there))
            intrinsics = (camera - torch.tensor([0, 0, left, top]))[None].to(device)
            pose = network(first, second, intrinsics)[0].cpu().numpy()
            turns = Rotation.from_matrix([pose[:, :3] @ true[:, :3].T, true[:, :3]]).magnitude()
            found.append(
                [np.linalg.norm(pose[:, 3] - true[:, 3]) / np.linalg.norm(true[:, 3]), *np.degrees(turns)]
            )
    return np.array(found)


def main(kitti: str, sequence: str, steps: str = "800") -> None:
    hardware.tune_process(1)
    config = presets.named("voiced-small").changed({"loss.poses": "learned", "budget.steps": int(steps)})
    data, workers = Data.open(kitti), Workers(hardware.device(gpu=None))
    train, scored = (split(config, build_cache=True) for split in (data.training, data.validation))
    trainer = Trainer(config.changed({"budget.validations": 0}), train, scored, workers)
    for _ in trainer.run():
        pass
    assert trainer.objective.views.poses is not None
    shift, turn, true_turn = np.median(
        errors(trainer.objective.views.poses.eval(), Path(sequence), config.budget), 0
    )
    scores = mean_scores([frame.scores for frame in evaluate(trainer.method, scored, workers)])
    print(f"Median errors: translation {shift:.1%}, rotation {turn:.3f}° in turns of {true_turn:.3f}°.")
    print(f"Depth: RMSE {scores.rmse_mm:.0f} mm, MAE {scores.mae_mm:.0f} mm.")


if __name__ == "__main__":
    main(*sys.argv[1:])
