"""L1 or L2, for the depth loss and for the guidance loss? (The paper's eta and gamma; it reports L1 for both)

    python sweeps/loss_norms.py --data KITTI --budget quick

12 trials, or 20 minutes of one CPU core. The weight stays at 0.1, so squaring an error of tens of grey levels
also makes guidance much stronger.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

study = Ablation(
    name="loss_norms",
    question="L1 or L2, for the depth loss and for the guidance loss?",
    base=presets.dcae_paper(),
    variants={
        f"depth L{eta}, guidance L{gamma}": {"loss.depth_norm": eta, "method.guidance.norm": gamma}
        for eta in (1, 2)
        for gamma in (1, 2)
    },
    published=Published(
        source="Table 2 of the auto-encoder paper, on KITTI's validation set with one seed",
        rmse_mm={"depth L1, guidance L1": 1464.69},
        mae_mm={"depth L1, guidance L1": 431.23},
    ),
)

if __name__ == "__main__":
    study.main()
