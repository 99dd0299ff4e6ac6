"""The rows that time one piece of work, on one core or on a GPU. None needs Ray."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import plain
from dcae_core import hardware, metrics, presets
from dcae_core.config import RunConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.source import ALL
from dcae_core.evaluator import complete
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_storage import index
from dcae_storage.frames import Frames
from dcae_storage.manifest import Manifest
from dcae_storage.planes import PlaneName

_ROUNDS, _ROUND_S = 5, 0.5
_SCORED_FRAMES = 1000

Work = Callable[[], object]


def compare(row: str, data: Path, device: str, budget: str) -> tuple[float, float, str]:
    """The median seconds of the plain and of our form, and a remark.

    They take turns, each in a process of its own, since our tuning of the allocator cannot be undone.
    """
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as one,
        ProcessPoolExecutor(1, get_context("spawn")) as other,
    ):
        rounds = [
            [
                pool.submit(_seconds, row, ours, data, device, budget).result()
                for ours, pool in enumerate((one, other))
            ]
            for _ in range(1 if row == "score" else _ROUNDS)
        ]
        plain_s, ours_s = map(statistics.median, zip(*rounds, strict=True))
        return plain_s, ours_s, other.submit(_remark, row, ours_s, data, device, budget).result()


def _seconds(row: str, ours: int, data: Path, device: str, budget: str) -> float:
    return _timed(_work(row, bool(ours), data, torch.device(device), budget), device)


def _timed(work: Work, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < _ROUND_S:
        work()
        count += 1
    wait()
    return (time.perf_counter() - started) / count


@functools.cache
def _work(row: str, ours: bool, data: Path, device: torch.device, budget: str) -> Work:
    torch.set_num_threads(1)
    if ours:
        hardware.tune_process(1)
    kind, _, name = row.partition("_")
    preset = presets.named(name or "dcae-paper")
    if device.type == "cpu" and (small := presets.small_name(preset)):
        preset = presets.named(small)
    config = preset.with_budget(budget)
    work = {"train": _train, "infer": _infer, "load": _load, "score": _score}[kind](
        config, ours, data, device
    )
    for _ in range(0 if kind == "score" else 4):
        work()
    return work


def _split(data: Path) -> tuple[Manifest, str]:
    """The validation frames, which have ground truth and are all PNGs."""
    manifest = index.open_data(data)
    return manifest, "val_selection" if "val_selection" in manifest.splits else "val"


def _frames(data: Path, config: RunConfig, *planes: PlaneName) -> Frames:
    image: list[PlaneName] = [config.training_image] if config.training_image else []
    return Frames(*_split(data), ["sparse", *planes, *image], build_cache=True)


def _train(config: RunConfig, ours: bool, data: Path, device: torch.device) -> Work:
    frames = _frames(data, config, "truth")
    batch = TrainingBatches(frames, config, range(config.budget.batch_size))[0].to(device)
    if ours:
        trainer = Trainer(config, frames, frames, Workers(device))

        def step() -> None:
            trainer.step = 0  # Later ones may have frozen batch norms, which the plain form has not.
            trainer.take_step(batch)

        return step
    batch = replace(batch, image=None if batch.image is None else batch.image.contiguous())
    return functools.partial(plain.Training(config, device).step, batch)


def _infer(config: RunConfig, ours: bool, data: Path, device: torch.device) -> Work:
    sparse_m = _frames(data, config).sparse_m(0, ALL, ALL)
    if ours:
        method = initial_method(config, device)
        return lambda: complete(method, sparse_m, None, device).depth_m.cpu()
    return functools.partial(plain.Training(config, device).predict, sparse_m)


def _load(config: RunConfig, ours: bool, data: Path, device: torch.device) -> Work:
    size, steps = config.budget.batch_size, itertools.count()
    if ours:
        batches = TrainingBatches(_frames(data, config), config, range(size))
        return lambda: batches[next(steps)]
    crops = plain.Crops(*_split(data), config)
    return lambda: torch.utils.data.default_collate([crops[next(steps) % len(crops)] for _ in range(size)])


def _score(config: RunConfig, ours: bool, data: Path, device: torch.device) -> Work:
    frames, method = _frames(data, config, "truth"), initial_method(presets.named("ip-basic"), device)
    maps = [
        (frames.truth_m(at, ALL, ALL), frames.sparse_m(at, ALL, ALL)) for at in range(min(len(frames), 10))
    ]
    predicted = [complete(method, sparse_m, None, device).depth_m[0, 0].cpu().numpy() for _, sparse_m in maps]
    score = metrics.score_frame if ours else plain.score
    return lambda: [score(predicted[at % len(maps)], *maps[at % len(maps)]) for at in range(_SCORED_FRAMES)]


def _remark(row: str, seconds: float, data: Path, device: str, budget: str) -> str:
    if row == "load":
        whole_s = (
            _seconds(row, True, data, device, "paper") / presets.dcae().with_budget("paper").budget.batch_size
        )
        return f"for a batch; whole frames load at {1 / whole_s:,.0f} a second"
    if row == "score":
        return ""
    with FlopCounterMode(display=False) as counter:
        _work(row, True, data, torch.device(device), budget)()
    bf16 = row.startswith("train") and hardware.uses_bf16("auto", torch.device(device))
    side = 8192 if device == "cuda" else 1024
    matrix = torch.rand(side, side, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    # Also as a convolution over 16 images, since that can be the quicker way to an fp32 product on a CPU.
    maps, kernel = matrix.view(16, side // 128, 8, side).permute(0, 3, 1, 2), matrix[..., None, None]
    products: list[Work] = [lambda: matrix @ matrix, lambda: torch.conv2d(maps, kernel)]
    peak = 2 * side**3 / min(_timed(product, device) for product in products * 2)
    share = counter.get_total_flops() / seconds / peak
    return (
        f"{share:.0%} of the matrix-product rate of {peak / 1e9:,.0f} GFLOP/s in {'bf16' if bf16 else 'fp32'}"
    )
