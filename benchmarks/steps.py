"""The rows that time one piece of work, on one core or on a GPU. None needs Ray.

The plain side runs this file on the release's code, so its imports are names that both have.
"""

import functools
import importlib
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import release
from dcae_core import hardware, metrics, presets
from dcae_core.config import RunConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.source import ALL
from dcae_core.evaluator import complete
from dcae_core.layers.propagation import NEIGHBOURS, NonLocal, propagate
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_storage import index
from dcae_storage.frames import Frames
from dcae_storage.manifest import Manifest
from dcae_storage.planes import PlaneName

_ROUNDS, _ROUND_S, _ROW_S = 5, 0.5, 15
_SCORED_FRAMES, _PROPAGATION_STEPS = 1000, 18
_LARGE_ON_A_CPU = {"budget.batch_size": 1, "budget.crop_height": 96, "budget.crop_width": 320}

Work = Callable[[], object]


@dataclass(frozen=True)
class Case:
    row: str
    data: Path
    device: str
    budget: str

    @property
    def config(self) -> RunConfig:
        """A network at its published size, which the release gave only at `paper`."""
        name = self.row.partition("_")[2]
        large = name in ("s2d", "nlspn")
        preset = presets.named(name) if large else presets.dcae_paper().changed({"method.stride": 2})
        config = preset.model_copy(update={"budget": preset.with_budget(self.budget).budget})
        return config.changed(_LARGE_ON_A_CPU) if large and self.device == "cpu" else config


def compare(case: Case) -> tuple[float, float, str]:
    """The median seconds of the plain and of our form, and a remark. They take turns."""
    with release.process(ours=False) as old, release.process(ours=True) as new:
        rounds: list[list[float]] = []
        while len(rounds) < _ROUNDS and sum(map(sum, rounds)) < _ROW_S:
            rounds.append([pool.submit(_seconds, case, pool is new).result() for pool in (old, new)])
        plain_s, ours_s = map(statistics.median, zip(*rounds, strict=True))
        return plain_s, ours_s, new.submit(_remark, case, ours_s).result()


def _seconds(case: Case, ours: bool) -> float:
    return _timed(_work(case, ours), case.device)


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
def _work(case: Case, ours: bool) -> Work:
    torch.set_num_threads(1)
    if ours:
        hardware.tune_process(1)
    kind = case.row.partition("_")[0]
    makers = {"train": _train, "infer": _infer, "propagation": _propagation, "load": _load, "score": _score}
    work = makers[kind](case, None if ours else importlib.import_module("plain"))
    for _ in range(0 if kind == "score" else 4 if case.device == "cuda" else 1):
        work()
    return work


def _split(data: Path) -> tuple[Manifest, str]:
    """The validation frames, which have ground truth and are all PNGs."""
    manifest = index.open_data(data)
    return manifest, "val_selection" if "val_selection" in manifest.splits else "val"


def _frames(case: Case) -> Frames:
    image: list[PlaneName] = [kind] if (kind := case.config.training_image) else []
    return Frames(*_split(case.data), ["sparse", "truth", *image], build_cache=True)


def _train(case: Case, plain: Any) -> Work:
    config, frames, device = case.config, _frames(case), torch.device(case.device)
    batch = TrainingBatches(frames, config, range(config.budget.batch_size))[0].to(device)
    if plain:
        batch = replace(batch, image=None if batch.image is None else batch.image.contiguous())
        return functools.partial(plain.Training(config, device).step, batch)
    trainer = Trainer(config, frames, frames, Workers(device))

    def step() -> None:
        trainer.step = 0  # So that the run never ends
        trainer.take_step(batch)

    return step


def _infer(case: Case, plain: Any) -> Work:
    """Ours is the call that users make, with its checks and its mask of unknown pixels."""
    config, frames, device = case.config, _frames(case), torch.device(case.device)
    sparse_m = frames.sparse_m(0, ALL, ALL)
    pixels = frames.image(0, ALL, ALL) if config.method.inference_image else None
    if not plain:
        model = importlib.import_module("dcae_platform.inference.model").Model
        return functools.partial(model(config, initial_method(config, device), {}, device), sparse_m, pixels)
    method = plain.Training(config, device).method.eval()

    def predict() -> object:
        image = (
            None if pixels is None else torch.tensor(pixels).permute(2, 0, 1)[None].contiguous().to(device)
        )
        with torch.no_grad(), plain.default_layout():
            return method(torch.from_numpy(sparse_m)[None, None].to(device), image).depth_m.cpu()

    return predict


def _propagation(case: Case, plain: Any) -> Work:
    """The same call on both sides. The release's takes a `grid_sample` in each step."""
    budget, _ = case.config.budget, torch.manual_seed(0)
    depth_m, weights, offsets = (
        torch.randn(budget.batch_size, channels, budget.crop_height, budget.crop_width, device=case.device)
        for channels in (1, NEIGHBOURS, 2 * NEIGHBOURS)
    )
    inputs = [each.requires_grad_() for each in (depth_m.exp(), weights.softmax(1) / 2, offsets)]

    def work() -> object:
        result = propagate(inputs[0], inputs[1], NonLocal(inputs[2]), _PROPAGATION_STEPS)
        return torch.autograd.grad(result.sum(), inputs)

    return work


def _load(case: Case, plain: Any) -> Work:
    config, steps = case.config, itertools.count()
    size = config.budget.batch_size
    if not plain:
        batches = TrainingBatches(_frames(case), config, range(size))
        return lambda: batches[next(steps)]
    crops = plain.Crops(*_split(case.data), config)
    return lambda: torch.utils.data.default_collate([crops[next(steps) % len(crops)] for _ in range(size)])


def _score(case: Case, plain: Any) -> Work:
    frames, cpu = _frames(case), torch.device("cpu")
    method = initial_method(presets.named("ip-basic"), cpu)
    maps = [
        (frames.truth_m(at, ALL, ALL), frames.sparse_m(at, ALL, ALL)) for at in range(min(len(frames), 10))
    ]
    predicted = [complete(method, sparse_m, None, cpu).depth_m[0, 0].numpy() for _, sparse_m in maps]
    score = plain.score if plain else metrics.score_frame
    return lambda: [score(predicted[at % len(maps)], *maps[at % len(maps)]) for at in range(_SCORED_FRAMES)]


def _remark(case: Case, seconds: float) -> str:
    if case.row == "load":
        whole = replace(case, budget="paper")
        return f"whole frames load at {whole.config.budget.batch_size / _seconds(whole, True):,.0f} a second"
    if case.row in ("score", "propagation"):
        return ""
    work, device = _work(case, True), case.device
    if case.row.startswith("train") and device == "cuda":  # A replayed step hides its arithmetic.
        return f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at the peak"
    with FlopCounterMode(display=False) as counter:
        work()
    bf16 = case.row.startswith("train") and hardware.uses_bf16("auto", torch.device(device))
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
