"""How does the error grow as the input thins out? (Figure 6c of the paper)

    python sweeps/input_density.py --data KITTI --budget quick

6 models, each scored on 12 inputs, or 15 minutes of one CPU core. They train on the whole input, and are
those of guidance_position.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

study = Ablation(
    name="input_density",
    question="How does the error grow with fewer points, or fewer scan lines, than in training?",
    base=presets.dcae_paper(),
    variants={"vanilla": {"method.guidance.weight": 0}, "guided": {}},
    across=[
        {"evaluation.kept_share": [tenths / 10 for tenths in range(10, 0, -1)]},
        {"evaluation.scan_lines": [64, 32, 16]},
    ],
    published=Published(
        source="Figure 6c and Table 2 of the auto-encoder paper, on KITTI's validation set with one seed",
        claim="The error falls steadily with density, and the guided model is better at every density.",
        at={"evaluation.kept_share": 1},
        rmse_mm={"vanilla": 2572.71, "guided": 1464.69},
    ),
)

if __name__ == "__main__":
    study.main()
