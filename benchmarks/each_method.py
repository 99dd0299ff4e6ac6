"""The milliseconds of a training step and of a whole frame, for each method.

python benchmarks/each_method.py KITTI [--device cuda] [--only METHOD]

A CPU takes the small forms at `quick`, on one core. A GPU takes the full networks at `paper`.
"""

import argparse
import gc

import torch

from dcae_core import hardware, presets
from dcae_core.config import RunConfig
from dcae_core.data.source import ALL
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_platform.inference.model import Model
from dcae_platform.worker.cost import least_s, least_step_s


def frame_ms(config: RunConfig, data: Data, device: torch.device) -> float:
    frames = data.validation(config, build_cache=True)
    model = Model(config, initial_method(config, device), {}, device)
    inputs = frames.sparse_m(0, ALL, ALL), frames.image(0, ALL, ALL), frames.intrinsics(0).tolist()
    return 1000 * least_s(lambda: model(*inputs, dense=True))


def step_ms(config: RunConfig, data: Data, device: torch.device) -> float:
    frames = data.training(config, build_cache=True)
    trainer = Trainer(config, frames, frames, Workers(device))
    batch = next(iter(trainer.batches(1))).to(device)
    return 1000 * least_step_s(trainer, batch)


def row(name: str, data: Data, device: torch.device) -> list[str]:
    gpu = device.type == "cuda"
    config = presets.named(name).with_budget("paper" if gpu else "quick")
    if gpu:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    step = f"{step_ms(config, data, device):,.0f}" if config.trains else ""
    peak = [f"{torch.cuda.max_memory_allocated() / 2**30:.1f}"] if gpu else []
    return [f"`{name}`", step, f"{frame_ms(config, data, device):,.0f}", *peak]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", action="append", choices=presets.names(), metavar="METHOD")
    given = parser.parse_args()
    hardware.tune_process(1)
    data, names, gpu = Data.open(given.data), presets.names(), given.device == "cuda"
    full = [name for name in names if not name.endswith("-small") and presets.named(name).trains]
    small = [name for name in names if f"{name}-small" not in names]
    columns = ["Method", "Step ms", "Frame ms", *(["Peak GiB"] if gpu else [])]
    print(f"On {hardware.describe(device := hardware.device(gpu=gpu))}\n")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in given.only or (full if gpu else small):
        print(f"| {' | '.join(row(name, data, device))} |", flush=True)


if __name__ == "__main__":
    main()
