"""Grey or RGB, and could the image simply replace the latent? (Table 3 of the paper)

    python sweeps/guidance_source.py --data KITTI --budget quick

18 trials, or 20 minutes of one CPU core. The two that are not retrained score the models of the first two.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

RGB = {"method.guidance.source": "rgb", "method.latent.channels": 3}
REPLACED, RETRAINED = {"evaluation.latent": "image"}, {"method.latent.content": "image"}

study = Ablation(
    name="guidance_source",
    question="Should the grey or the RGB image guide the latent, and could it replace the latent?",
    base=presets.dcae_paper(),
    variants={
        "grey": {},
        "rgb": RGB,
        "grey as latent": REPLACED,
        "rgb as latent": RGB | REPLACED,
        "grey as latent, retrained": RETRAINED,
        "rgb as latent, retrained": RGB | RETRAINED,
    },
    published=Published(
        source="Table 3 of the auto-encoder paper, on KITTI's validation set with one seed",
        claim="Grey and RGB guide about equally well. Replacing the latent is far worse, retrained or not.",
        rmse_mm={
            "grey": 1464.69,
            "rgb": 1485.85,
            "grey as latent": 16107.76,
            "rgb as latent": 24499.30,
            "grey as latent, retrained": 5134.19,
            "rgb as latent, retrained": 4615.71,
        },
    ),
)

if __name__ == "__main__":
    study.main()
