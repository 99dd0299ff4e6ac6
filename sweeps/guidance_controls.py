"""Does the image's content matter at all? (The paper has no such controls)

    python sweeps/guidance_controls.py --data KITTI --budget quick

18 trials, or 40 minutes of one CPU core. If another frame's image or a constant one does as well as the
frame's own, guidance is only a regulariser. The last two controls use no image.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

UNGUIDED = {"method.guidance.weight": 0}

study = Ablation(
    name="guidance_controls",
    question="Does the image's content matter, or would any regulariser do as well?",
    base=presets.dcae_paper(),
    variants={
        "own image": {},
        "vanilla": UNGUIDED,
        "another frame's image": {"data.image": "other"},
        "constant image": {"data.image": "constant"},
        "smoothness alone": UNGUIDED | {"loss.smoothness_weight": 0.1},
        "hidden points": UNGUIDED | {"data.hidden_share": 0.2},
    },
    published=Published(
        source="Table 2 of the auto-encoder paper, on KITTI's validation set with one seed",
        claim="Guidance helps because the latent takes structure from the image.",
        rmse_mm={"own image": 1464.69, "vanilla": 2572.71},
    ),
)

if __name__ == "__main__":
    study.main()
