"""What a study will cost, from a few steps timed on this machine."""

import math
import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from dcae_core import hardware, methods
from dcae_core.batch import Batch
from dcae_core.config import RunConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.evaluator import complete, score
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.console import duration
from dcae_platform.data.dataset import Data
from dcae_platform.placement import Placement
from dcae_platform.worker.job import Job
from dcae_storage.checks import spread

_TIMED_CONFIGS, _MOST_RUNS, _ENOUGH_S = 3, 5, 1.5
# On a CPU a step's time follows its pixels, so a larger step than this is timed on smaller crops.
_CPU_BATCH, _CPU_HEIGHT, _CPU_WIDTH = 8, 64, 192
# Five minutes at 100 GFLOP/s; and bounds on one pixel's forward pass, which spare short runs the counting.
_LONG_FLOPS, _LEAST_FLOPS, _MOST_FLOPS = 3e13, 5e3, 5e6
_PRODUCTS = (F.linear, torch.matmul, torch.bmm, torch.Tensor.matmul)


@dataclass(frozen=True)
class Cost:
    seconds: float
    device: str

    def __str__(self) -> str:
        return f"{duration(self.seconds)} on {self.device}; divide by the number that run at once"


def estimate_cost(
    configs: Sequence[RunConfig], data: Data, gpu: bool | None = None, threads: int = 1
) -> Cost:
    """The time of one worker, which by default has this machine's GPU, or one of its cores."""
    device = hardware.device(gpu=gpu)
    hardware.tune_process(threads)
    return Cost(
        sum(_seconds(alike, data, device) for alike in _by_method(configs)), hardware.describe(device)
    )


def cost_of_jobs(jobs: Sequence[Job], placement: Placement) -> Cost:
    gpu = placement.gpus > 0
    return estimate_cost(
        [job.config() for job in jobs], jobs[0].open_data(), gpu, 1 if gpu else placement.cpus
    )


def is_long(configs: Sequence[RunConfig], data: Data) -> bool:
    """Whether they would keep a core busy for minutes, judged by their arithmetic alone."""
    frame_pixels, flops = math.prod(data.largest_crop or (0,)), 0.0
    for alike in _by_method([config for config in configs if config.method.learned]):
        budgets = [config.budget for config in alike if config.trains_here]
        trained = sum(b.steps * b.batch_size * b.crop_height * b.crop_width for b in budgets)
        scored = len(alike) * data.label(alike[0]).scored_frames * frame_pixels
        if (pixels := 3 * trained + scored) * _MOST_FLOPS > _LONG_FLOPS:
            flops += pixels * max(_flops_per_pixel(alike[0]), _LEAST_FLOPS)
    return flops > _LONG_FLOPS


class _Flops(TorchFunctionMode):
    """PyTorch's own counter imports its compiler, which would delay every study by seconds."""

    total = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (torch.conv2d, torch.conv_transpose2d) and len(args) > 1:
            self.total += 2 * (result if function is torch.conv2d else args[0]).numel() * args[1][0].numel()
        elif function in _PRODUCTS and args:
            self.total += 2 * result.numel() * args[0].shape[-1]
        return result


def _flops_per_pixel(config: RunConfig) -> float:
    """Of a forward pass. 0 for a method that fails, since that is for its trials to report."""
    kind, size = config.method.inference_image, (32, 32)  # Too small for Winograd's form
    image = np.zeros((*size, 3 if kind == "rgb" else 1), np.uint8) if kind else None
    with suppress(Exception), _Flops() as counter:
        complete(
            methods.build(config.method),
            np.ones(size, np.float32),
            image,
            torch.device("cpu"),
            np.array([32.0, 32, 16, 16]),
        )
    return counter.total / math.prod(size)


def _by_method(configs: Sequence[RunConfig]) -> list[list[RunConfig]]:
    """Without pretrained weights, which change no step's time and which a worker may lack."""
    found: dict[str, list[RunConfig]] = {}
    for config in configs:
        plain = config.changed({"method.pretrained": None}) if config.method.imagenet_weights else config
        found.setdefault(config.method.name, []).append(plain)
    return list(found.values())


def _seconds(configs: Sequence[RunConfig], data: Data, device: torch.device) -> float:
    trained = [config for config in configs if config.trains_here]
    unlike = list({config.changed({"seed": 0, "init": None}): None for config in trained})
    timed = [unlike[at] for at in spread(len(unlike), _TIMED_CONFIGS)]
    step_s = sum(_step_s(config, data, device) for config in timed) / max(len(timed), 1)
    scored = next((config for config in configs if config.trains), configs[0])
    frames = len(configs) * data.label(scored).scored_frames
    frames += sum(config.budget.validations * config.budget.curve_frames for config in trained)
    return step_s * sum(config.budget.steps for config in trained) + frames * _frame_s(scored, data, device)


def _step_s(config: RunConfig, data: Data, device: torch.device) -> float:
    train, budget = data.training(config, build_cache=False), config.budget
    height, width = train.size(0)
    full = (budget.batch_size, min(budget.crop_height, height), min(budget.crop_width, width))
    tried = (
        full
        if device.type == "cuda"
        else tuple(map(min, full, (_CPU_BATCH, _CPU_HEIGHT, _CPU_WIDTH), strict=True))
    )
    sizes = dict(zip(("budget.batch_size", "budget.crop_height", "budget.crop_width"), tried, strict=True))
    trainer = Trainer(config.changed(sizes), train, train, Workers(device))
    # One crop, repeated, since each other frame could cost seconds for its poses.
    batch = TrainingBatches(train, trainer.config, [0] * tried[0])[0].to(device)
    return least_step_s(trainer, batch, hurried=device.type == "cpu") * math.prod(full) / math.prod(tried)


def _frame_s(config: RunConfig, data: Data, device: torch.device) -> float:
    config = config.training()
    method, frames = initial_method(config, device), data.validation(config, build_cache=False)
    return least_s(lambda: score(method, frames, 0, device), hurried=device.type == "cpu")


def least_step_s(trainer: Trainer, batch: Batch, *, hurried: bool = False) -> float:
    # Reading a loss waits for a GPU.
    return least_s(lambda: next(iter(trainer.take_step(batch).values())).item(), hurried=hurried)


def least_s(work: Callable[[], object], *, hurried: bool = False) -> float:
    """Of a few runs. `hurried` repeats slow work less. It is not for a GPU, which tunes in its first runs."""
    times_s: list[float] = []
    while len(times_s) < _MOST_RUNS and not (hurried and sum(times_s) >= _ENOUGH_S):
        times_s.append(timeit.timeit(work, number=1))
    return min(times_s)
