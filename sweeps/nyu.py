"""Does guidance help indoors, with 500 points? (Table 4 of the paper)

    python sweeps/nyu.py --data NYU --budget quick

6 trials, or 10 minutes of one CPU core. Without --data it runs on synthetic rooms. Given test frames alone,
it trains on those rooms and scores the real frames.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

study = Ablation(
    name="nyu",
    question="Does guidance help indoors, with 500 points?",
    scenes="rooms",
    base=presets.dcae_paper().changed({"method.typical_depth_m": 2.5}),
    variants={"vanilla": {"method.guidance.weight": 0}, "guided": {}},
    published=Published(
        source="Table 4 of the auto-encoder paper, on NYUv2's 654 test frames with one seed",
        claim="Guidance cuts the RMSE by 30%.",
        rmse_mm={"vanilla": 449, "guided": 315, "IR_L2*": 358, "TGV": 635, "Bilateral": 479},
        rel={"vanilla": 0.081, "guided": 0.053, "IR_L2*": 0.062, "TGV": 0.123, "Bilateral": 0.084},
    ),
)

if __name__ == "__main__":
    study.main()
