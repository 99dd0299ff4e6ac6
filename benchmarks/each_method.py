"""The milliseconds of a training step at `quick` and of a whole frame, for each method in its CPU form.

python benchmarks/each_method.py KITTI
"""

import sys
import timeit
from functools import partial

import torch

from dcae_core import hardware, presets
from dcae_core.data.source import ALL
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_platform.inference.model import Model

_CPU, _RUNS = torch.device("cpu"), 3


def times_ms(name: str, data: Data) -> tuple[float, float]:
    config, step_s = presets.named(name), 0.0
    frames, model = (
        data.validation(config, build_cache=True),
        Model(config, initial_method(config, _CPU), {}, _CPU),
    )
    inputs = frames.sparse_m(0, ALL, ALL), frames.image(0, ALL, ALL), frames.intrinsics(0).tolist()
    frame_s = min(timeit.repeat(partial(model, *inputs, dense=True), number=1, repeat=_RUNS))
    if config.trains:
        trainer = Trainer(config, data.training(config, build_cache=True), frames, Workers(_CPU))
        batch = next(iter(trainer.batches(1)))
        step_s = min(timeit.repeat(partial(trainer.take_step, batch), number=1, repeat=_RUNS))
    return 1000 * step_s, 1000 * frame_s


if __name__ == "__main__":
    hardware.tune_process(1)
    opened = Data.open(sys.argv[1])
    print("| Method | Step ms | Frame ms |\n|---|---|---|")
    for each in (name for name in presets.names() if f"{name}-small" not in presets.names()):
        step_ms, frame_ms = times_ms(each, opened)
        print(f"| `{each}` | {f'{step_ms:,.0f}' if step_ms else ''} | {frame_ms:,.0f} |", flush=True)
