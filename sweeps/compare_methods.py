"""Which method is best for its supervision, and at what cost?

    python sweeps/compare_methods.py --data KITTI --budget quick --small

33 trials, or two hours of one CPU core. Without --small, the networks have their published size, and
need a GPU. Each method is compared only with the first that has the same supervision.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

LEARNED = ["dcae-plus", "dcae", "dcae-paper", "ir", "s2d-self", "s2d", "nlspn", "cspn", "ir-supervised"]
LEARNED += ["sparse-convs", "nconv"]
PUBLISHED = {
    "NLSPN (ground truth)": (741.68, 199.59),
    "Sparse-to-Dense (ground truth)": (814.73, 249.95),
    "CSPN (ground truth)": (1019.64, 279.46),
    "SparseConvs (ground truth)": (1601.33, 481.27),
    "Sparse-to-Dense (photometric)": (1299.85, 350.32),
    "Auto-encoder (input points)": (1451.67, 429.74),
    "IR_L2* (input points)": (1943.28, 541.36),
    "IP-Basic": (1288.46, 302.60),
    "Nadaraya-Watson": (1852.60, 416.77),
}

study = Ablation(
    name="compare_methods",
    question="Which method is best for its supervision, and at what cost?",
    base=presets.dcae(),
    variants={name: presets.named(name) for name in LEARNED},
    sections="supervision",
    references=["ip-basic", "ip-basic-multiscale", "nadaraya-watson", "bilateral", "nearest"],
    published=Published(
        source="the KITTI benchmark's test set, at full size",
        rmse_mm={name: scores[0] for name, scores in PUBLISHED.items()},
        mae_mm={name: scores[1] for name, scores in PUBLISHED.items()},
    ),
)

if __name__ == "__main__":
    study.main()
