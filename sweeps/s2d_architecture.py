"""Which parts of Sparse-to-Dense's network matter? (Table 2 of its paper)

    python sweeps/s2d_architecture.py --data KITTI --budget quick --small

57 trials, or 6 hours of one CPU core. The pretrained variant downloads weights, so it runs only if named:
--variant "d" --variant "d, full width" --variant "d, full width, pretrained"
"""

from typing import Any

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

REGULARISED = {"method.dropout": 0.2, "optimizer.weight_decay": 1e-4}
RESNET_34: dict[str, Any] = {"method.resnet": 34}  # With --small too, since ResNet-18 is a variant
DEPTH = RESNET_34 | {"method.input": "d", "method.width": 32}
IMAGE = RESNET_34 | {"method.depth_share": 0.25} | REGULARISED
PRETRAINED = {"method.width": 64, "method.pretrained": "timm/resnet34.a1_in1k"}

# Each variant's changes, and its published RMSE
ROWS: dict[str, tuple[dict[str, Any], float]] = {
    "d": (DEPTH, 991.35),
    "d, L1": (DEPTH | {"loss.depth_norm": 1}, 1170.58),
    "d, ResNet-18": (DEPTH | {"method.resnet": 18}, 1003.78),
    "d, no skips": (DEPTH | {"method.skips": False}, 1060.64),
    "d, full width": (DEPTH | {"method.width": 64}, 992.66),
    "d, full width, pretrained": (DEPTH | PRETRAINED, 1058.22),
    "d, quarter width": (DEPTH | {"method.width": 16}, 1015.20),
    "d, 4 pairs": (DEPTH | {"method.pairs": 4}, 996.02),
    "d, 3 pairs": (DEPTH | {"method.pairs": 3}, 1005.94),
    "d, down-sampled": (DEPTH | {"method.down_sample": True}, 1045.06),
    "d, regularised": (DEPTH | REGULARISED, 1002.43),
    "gd": (IMAGE, 856.75),
    "rgbd": (IMAGE | {"method.input": "rgbd"}, 859.53),
    "gd, even split": (IMAGE | {"method.depth_share": 0.5}, 868.97),
    "gd, ResNet-18": (IMAGE | {"method.resnet": 18}, 875.48),
    "gd, no skips": (IMAGE | {"method.skips": False}, 1070.79),
    "gd, half width": (IMAGE | {"method.width": 32}, 887.47),
    "gd, 4 pairs": (IMAGE | {"method.pairs": 4}, 857.15),
    "gd, 3 pairs": (IMAGE | {"method.pairs": 3}, 857.45),
    "gd, down-sampled": (IMAGE | {"method.down_sample": True}, 859.53),
}

study = Ablation(
    name="s2d_architecture",
    question="Which parts of Sparse-to-Dense's network matter?",
    base=presets.s2d(),
    variants={name: changes for name, (changes, _) in ROWS.items()},
    sections="inputs",
    on_request=["d, full width, pretrained"],
    published=Published(
        source="Table 2 of the Sparse-to-Dense paper, with one seed",
        claim="The image, the skips and the L2 loss matter most.",
        rmse_mm={name: rmse_mm for name, (_, rmse_mm) in ROWS.items()},
    ),
)

if __name__ == "__main__":
    study.main()
