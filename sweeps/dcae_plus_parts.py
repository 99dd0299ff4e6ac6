"""What does each part of dcae-plus add? Every variant takes one away.

    python sweeps/dcae_plus_parts.py --data KITTI --budget quick

18 trials, or 15 minutes of one CPU core.
"""

from dcae_core import presets
from dcae_platform.study import Ablation

study = Ablation(
    name="dcae_plus_parts",
    question="What does each part of dcae-plus add?",
    base=presets.dcae_plus(),
    variants={
        "whole": {},
        "no merged sweeps": {"data.sweeps": 0, "data.hidden_share": 0.2},
        "no occlusion test": {"data.drop_see_through": False},
        "no context": {"method.levels": 1},
        "no slopes": {"method.slopes": False},
        "no correction": {"method.correction": False},
    },
)

if __name__ == "__main__":
    study.main()
