"""What does each part of dcae-plus add? Every variant takes one away.

    python sweeps/dcae_plus_parts.py --data KITTI --budget quick

24 trials, or 25 minutes of one CPU core that has bf16.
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
        "no agreement test": {"data.drop_disagreeing": False},
        "no occlusion test": {"data.drop_see_through": False},
        "no headroom": {"data.headroom": 0},
        "no directed fills": {"method.directed_fills": False},
        "no context": {"method.context": False},
        "no correction": {"method.correction": False},
    },
)

if __name__ == "__main__":
    study.main()
