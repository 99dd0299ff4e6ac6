"""What a study will cost, from a few steps timed on this machine."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from dcae_core import hardware
from dcae_core.config import RunConfig
from dcae_core.evaluator import TIMED_RUNS, score
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.console import duration
from dcae_platform.data import Data
from dcae_storage.checks import spread

_TIMED_CONFIGS, _TIMED_STEPS = 3, 4
# On a CPU a step's time follows its pixels, so a larger step than this is timed on smaller crops.
_CPU_BATCH, _CPU_HEIGHT, _CPU_WIDTH = 8, 64, 192


@dataclass(frozen=True)
class Cost:
    seconds: float
    device: str

    def __str__(self) -> str:
        return f"{duration(self.seconds)} on {self.device}; divide by the number that run at once"


def estimate_cost(configs: Sequence[RunConfig], data: Data) -> Cost:
    """The time of one worker, which has this machine's GPU, or one of its cores."""
    device = hardware.device(gpu=torch.cuda.is_available())
    hardware.tune_process(1)
    by_method: dict[str, list[RunConfig]] = {}
    for config in configs:
        by_method.setdefault(config.method.name, []).append(config)
    return Cost(sum(_seconds(alike, data, device) for alike in by_method.values()), hardware.describe(device))


def _seconds(configs: Sequence[RunConfig], data: Data, device: torch.device) -> float:
    trained = [config for config in configs if config.trains_here]
    timed = [trained[at] for at in spread(len(trained), _TIMED_CONFIGS)]
    step_s = sum(_step_s(config, data, device) for config in timed) / max(len(timed), 1)
    scored = next((config for config in configs if config.trains), configs[0])
    frames = len(configs) * (data.label(scored).scored_frames + TIMED_RUNS)
    frames += sum(config.budget.validations * config.budget.curve_frames for config in trained)
    return step_s * sum(config.budget.steps for config in trained) + frames * _frame_s(scored, data, device)


def _step_s(config: RunConfig, data: Data, device: torch.device) -> float:
    train, budget = data.training(config, build_cache=False), config.budget
    height, width = train.size(0)
    full = (budget.batch_size, min(budget.crop_height, height), min(budget.crop_width, width))
    tried = full if device.type == "cuda" else tuple(map(min, full, (_CPU_BATCH, _CPU_HEIGHT, _CPU_WIDTH)))
    sizes = dict(zip(("budget.batch_size", "budget.crop_height", "budget.crop_width"), tried, strict=True))
    trainer = Trainer(config.changed(sizes), train, train, Workers(device))
    batch, times_s = next(iter(trainer.batches(1))).to(device), []
    for _ in range(1 + _TIMED_STEPS):
        started = time.perf_counter()
        trainer.take_step(batch)["loss/depth"].item()  # Reading it waits for a GPU.
        times_s.append(time.perf_counter() - started)
    return min(times_s) * (full[0] * full[1] * full[2]) / (tried[0] * tried[1] * tried[2])


def _frame_s(config: RunConfig, data: Data, device: torch.device) -> float:
    config = config.training()
    method, frames = initial_method(config, device), data.validation(config, build_cache=False)
    score(method, frames, 0, device)
    started = time.perf_counter()
    score(method, frames, 0, device)
    return time.perf_counter() - started
