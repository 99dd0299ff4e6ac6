"""Which method is best without labels? (Table 1 of the paper)

    python sweeps/unsupervised.py --data KITTI --budget quick --small

24 trials, or 80 minutes of one CPU core. Without --small, the networks have their published size, and need
a GPU. ScaffFusion and DDP first learn from simulated streets. `--variant ddp-stereo` needs two cameras.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

METHODS = ["dcae-paper", "ir", "s2d-self", "ddp", "ddp-stereo", "voiced", "scafffusion", "kbnet", "dcae-plus"]
PUBLISHED = {
    "Auto-encoder": (1451.67, 429.74),
    "IR_L2*": (1943.28, 541.36),
    "Sparse-to-Dense": (1299.85, 350.32),
    "DDP, with stereo": (1263.19, 343.46),
    "VOICED": (1169.97, 299.41),
    "ScaffFusion": (1121.89, 282.86),
    "KBNet": (1069.47, 256.76),
}

study = Ablation(
    name="unsupervised",
    question="Which method is best without labels?",
    base=presets.dcae_paper(),
    variants={name: presets.named(name) for name in METHODS},
    on_request=["ddp-stereo"],
    published=Published(
        source="Table 1 of the auto-encoder paper, and KBNet's entry, on the KITTI benchmark's test set",
        rmse_mm={name: scores[0] for name, scores in PUBLISHED.items()},
        mae_mm={name: scores[1] for name, scores in PUBLISHED.items()},
    ),
)

if __name__ == "__main__":
    study.main()
