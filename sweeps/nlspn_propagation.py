"""What do NLSPN's neighbours, affinities, normalisation and confidence each add? (Its ablation table)

    python sweeps/nlspn_propagation.py --data KITTI --budget quick --small

39 trials, or 6 hours of one CPU core. Each variant is the whole method with its named parts changed. Only the
first and last published rows are quoted: our copy of the table does not tell the others apart.
"""

from dcae_core import presets
from dcae_platform.plan import Published
from dcae_platform.study import Ablation

FIXED, UNSURE = {"method.neighbours": "fixed"}, {"method.confidence": "none"}
ABS_SUM = {"method.normalisation": "abs-sum"}

study = Ablation(
    name="nlspn_propagation",
    question="What do NLSPN's neighbours, affinities, normalisation and confidence each add?",
    base=presets.nlspn(),
    variants={
        "nlspn": {},
        "no confidence": UNSURE,
        "binary confidence": {"method.confidence": "binary"},
        "blending confidence": {"method.confidence": "blend"},
        "colour affinity": {"method.affinity": "colour"},
        "tanh-c": {"method.normalisation": "tanh-c"},
        "abs-sum*": {"method.normalisation": "abs-sum-star"},
        "abs-sum": ABS_SUM,
        "abs-sum, no confidence": ABS_SUM | UNSURE,
        "fixed": FIXED,
        "fixed, no confidence": FIXED | UNSURE,
        "fixed, abs-sum": FIXED | ABS_SUM,
        "fixed, abs-sum, no confidence": FIXED | ABS_SUM | UNSURE,
    },
    published=Published(
        source="the NLSPN paper's ablation, on 912x228 crops of KITTI with one seed",
        claim="Each part helps, and together they cut the RMSE by 2.7%.",
        rmse_mm={"nlspn": 884.1, "fixed, abs-sum, no confidence": 908.4},
    ),
)

if __name__ == "__main__":
    study.main()
