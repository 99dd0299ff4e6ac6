"""Studies of a method that takes no compute, and writes each training step to a log.

python tests/metronome.py ablation|search|fates [a sweep's flags] --set method.log=FILE
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch

from dcae_core.batch import Prediction
from dcae_core.config import RunConfig
from dcae_core.methods import register
from dcae_core.methods.base import Method, MethodConfig
from dcae_platform.search import Range, Search
from dcae_platform.study import Ablation


class MetronomeConfig(MethodConfig):
    name: str = "metronome"
    start_m: float = 10
    log: str = ""
    pause_s: float = 0
    fate: str = ""  # killed, greedy or held at its third step, until a file named cured lies beside the log


@register
class Metronome(Method):
    Config = MetronomeConfig

    def __init__(self, config):
        super().__init__(config)
        self.depth_m = torch.nn.Parameter(config.start_m + torch.rand(()))
        self.register_buffer("mark", self.depth_m.detach().clone())
        self.register_buffer("step", torch.tensor(0))

    def forward(self, sparse_m, image=None):
        log = Path(self.config.log)
        if self.training and self.config.log and __name__ != "__main__":  # The driver tries a step too.
            self.step += 1
            time.sleep(self.config.pause_s)
            if os.environ.get("RANK", "0") == "0":
                with log.open("a") as file:
                    file.write(f"{self.mark.item()} {self.step} {os.getpid()}\n")
            while self.config.fate and self.step == 3 and not log.with_name("cured").exists():
                if self.config.fate == "killed":
                    os.kill(os.getpid(), signal.SIGKILL)
                if self.config.fate == "greedy":
                    torch.empty(2**55)
                time.sleep(0.1)
        return Prediction(self.depth_m * torch.ones_like(sparse_m))


def declared(kind):
    base = RunConfig(method=MetronomeConfig()).changed({"optimizer.learning_rate": 0.1, "loss.depth_norm": 2})
    variants = {"near": {}, "far": {"method.start_m": 30}}
    if kind == "fates":
        variants = {
            "sound": {},
            "greedy": {"method.fate": "greedy", "method.start_m": 20},
            "killed": {"method.fate": "killed", "method.start_m": 30},
        }
    if kind == "search":
        return Search(kind, base, {"method.start_m": Range(5.0, 60.0)})
    return Ablation(kind, base, variants, references=[])


if __name__ == "__main__":
    declared(sys.argv.pop(1)).main()
