"""How near to ground truth does self-supervision bring Sparse-to-Dense? (Table 3 of its paper)

    python sweeps/s2d_supervision.py --data KITTI --budget quick --small

15 trials, or 90 minutes of one CPU core. The last two variants are controls without a second frame, which
the paper lacks.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

ONE_FRAME = {"loss.photometric_weight": 0}
DEPTH_ALONE = ONE_FRAME | {"loss.depth_norm": 2, "loss.smoothness_weight": 0}

study = Ablation(
    name="s2d_supervision",
    question="How near to ground truth does self-supervision bring Sparse-to-Dense?",
    base=presets.s2d_self(),
    variants={
        "self-supervised": {},
        "photometric only": {"data.target": "none"},
        "supervised": DEPTH_ALONE | {"data.target": "truth"},
        "points and smoothness": ONE_FRAME,
        "hidden points": DEPTH_ALONE | {"data.hidden_share": 0.2},
    },
    published=Published(
        source="Table 3 of the Sparse-to-Dense paper, on KITTI's validation set with one seed",
        claim="Self-supervision lies between the photometric loss alone and ground truth.",
        rmse_mm={"photometric only": 1901.16, "self-supervised": 1384.85, "supervised": 878.56},
        mae_mm={"photometric only": 658.13, "self-supervised": 358.92, "supervised": 260.90},
    ),
)

if __name__ == "__main__":
    study.main()
