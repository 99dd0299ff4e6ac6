"""Where in the network should the image guide the features? (Table 2 of the paper)

    python sweeps/guidance_position.py --data KITTI --budget quick

15 trials, or 30 minutes of one CPU core, and up to eight times that while comparisons stay open.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

study = Ablation(
    name="guidance_position",
    question="Where in the network should the image guide the features?",
    base=presets.dcae_paper(),
    variants={
        "vanilla": {"method.guidance.weight": 0},
        "encoder": {"method.guidance.position": "encoder"},
        "latent": {"method.guidance.position": "latent"},
        "decoder": {"method.guidance.position": "decoder"},
        "output": {"method.guidance.position": "output"},
    },
    published=Published(
        source="Table 2 of the auto-encoder paper, on KITTI's validation set with one seed",
        claim="Guiding the latent is best, and guiding the output is worse than no guidance.",
        rmse_mm={
            "vanilla": 2572.71,
            "encoder": 1985.38,
            "latent": 1464.69,
            "decoder": 2496.80,
            "output": 2723.14,
        },
        mae_mm={"vanilla": 696.53, "encoder": 583.01, "latent": 431.23, "decoder": 682.19, "output": 711.77},
    ),
)

if __name__ == "__main__":
    study.main()
