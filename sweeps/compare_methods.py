"""Which method is best for its supervision, and at what cost?

    python sweeps/compare_methods.py --data KITTI --budget quick --small

69 trials, or five hours of one CPU core; --variant picks some. Without --small, the networks have their
published size, and need a GPU. Each method is compared only with the first that has the same supervision.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

LEARNED = ["dcae-plus", "dcae", "dcae-paper", "ir", "s2d-self", "voiced", "kbnet", "scafffusion", "ddp"]
LEARNED += ["s2d", "nlspn", "cspn", "cspn++", "spn", "fusenet", "deeplidar", "depth-normal", "depth-coeff"]
LEARNED += ["ir-supervised", "nn-cnn", "adnn", "sparse-convs", "nconv"]
PUBLISHED = {
    "NLSPN (ground truth)": (741.68, 199.59),
    "CSPN++ (ground truth)": (743.69, 209.28),
    "FuseNet (ground truth)": (752.88, 221.19),
    "DeepLiDAR (ground truth)": (758.38, 226.50),
    "DepthNormal (ground truth)": (777.05, 235.17),
    "Sparse-to-Dense (ground truth)": (814.73, 249.95),
    "DepthCoeff (ground truth)": (988.38, 252.21),
    "CSPN (ground truth)": (1019.64, 279.46),
    "ADNN (ground truth)": (1325.37, 439.48),
    "NN+CNN (ground truth)": (1419.75, 416.14),
    "SparseConvs (ground truth)": (1601.33, 481.27),
    "KBNet (photometric)": (1069.47, 256.76),
    "ScaffFusion (photometric, simulated depth)": (1121.89, 282.86),
    "VOICED (photometric)": (1169.97, 299.41),
    "DDP (stereo, simulated depth)": (1263.19, 343.46),
    "Sparse-to-Dense (photometric)": (1299.85, 350.32),
    "Auto-encoder (input points)": (1451.67, 429.74),
    "IR_L2* (input points)": (1943.28, 541.36),
    "IP-Basic": (1288.46, 302.60),
    "Nadaraya-Watson": (1852.60, 416.77),
    "SGDU": (2312.57, 605.47),
}

study = Ablation(
    name="compare_methods",
    question="Which method is best for its supervision, and at what cost?",
    base=presets.dcae(),
    variants={name: presets.named(name) for name in LEARNED},
    sections="supervision",
    references=["ip-basic", "ip-basic-multiscale", "nadaraya-watson", "bilateral", "nearest", "tgv", "sgdu"],
    published=Published(
        source="the KITTI benchmark's test set, at full size",
        rmse_mm={name: scores[0] for name, scores in PUBLISHED.items()},
        mae_mm={name: scores[1] for name, scores in PUBLISHED.items()},
    ),
)

if __name__ == "__main__":
    study.main()
