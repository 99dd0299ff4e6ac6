"""Which settings give the lowest error, chosen without labels? (The paper reports no search)

    python sweeps/search.py --data KITTI --budget quick

20 trials (--trials), then the winner and the default on 3 fresh seeds: about 30 minutes of one CPU core.
--latency adds a second objective, and a Pareto front.
"""

from dcae_core import presets
from dcae_platform.search import Branch, Choice, Range, Search

GUIDED = {
    "method.guidance.weight": Range(1e-4, 1.0, log=True),
    "method.guidance.norm": Choice([1, 2]),
    "method.guidance.position": Choice(["encoder", "latent", "decoder", "output"]),
}

study = Search(
    name="search",
    question="Which settings give the lowest error, chosen without labels?",
    base=presets.dcae(),
    space={
        "method.stem": Choice(["raw", "filled"]),
        "method.latent.channels": Choice([1, 2, 4, 8]),
        "method.latent.stride": Choice([1, 2, 4]),
        "loss.depth_norm": Choice([1, 2]),
        "optimizer.learning_rate": Range(1e-4, 1e-2, log=True),
        "guidance": Branch({"on": GUIDED, "off": {"method.guidance.weight": 0}}),
    },
)

if __name__ == "__main__":
    study.main()
