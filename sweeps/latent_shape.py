"""How many channels, at what resolution, should the latent have? (Figures 6a and 6b of the paper)

    python sweeps/latent_shape.py --data KITTI --budget quick

54 trials, or 100 minutes of one CPU core. `self` guides the first channel with the grey image, and `cnn`
guides all with learned features of it. Those can collapse to a constant, which the table flags.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

study = Ablation(
    name="latent_shape",
    question="How many channels, at what resolution, should the latent have, and what should guide it?",
    base=presets.dcae_paper(),
    variants={
        "vanilla": {"method.guidance.weight": 0},
        "self": {},
        "cnn": {"method.guidance.source": "cnn"},
    },
    across={"method.latent.channels": [1, 8], "method.latent.stride": [1, 4, 16]},
    published=Published(
        source="Figure 6 and Table 2 of the auto-encoder paper, on KITTI's validation set with one seed",
        claim="Guidance wins at every shape, self beats cnn, and more channels or less resolution is worse.",
        at={"method.latent.channels": 1, "method.latent.stride": 1},
        rmse_mm={"vanilla": 2572.71, "self": 1464.69},
    ),
)

if __name__ == "__main__":
    study.main()
