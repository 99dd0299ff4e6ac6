"""How strongly should the image guide the latent? (The paper's w_r, for which it gives only 0 and 0.1)

    python sweeps/guidance_weight.py --data KITTI --budget quick

18 trials, or 40 minutes of one CPU core.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

study = Ablation(
    name="guidance_weight",
    question="How strongly should the image guide the latent?",
    base=presets.dcae_paper(),
    variants={
        f"w_r={weight:g}": {"method.guidance.weight": weight} for weight in (0, 0.001, 0.01, 0.1, 1, 10)
    },
    published=Published(
        source="Table 2 of the auto-encoder paper, on KITTI's validation set with one seed",
        claim="Guidance at 0.1 cuts the RMSE by 43%.",
        rmse_mm={"w_r=0": 2572.71, "w_r=0.1": 1464.69},
        mae_mm={"w_r=0": 696.53, "w_r=0.1": 431.23},
    ),
)

if __name__ == "__main__":
    study.main()
