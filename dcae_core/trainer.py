"""The one training loop, for every method, with one worker or several."""

import math
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from dcae_core import hardware, imagenet, memory, methods
from dcae_core.batch import Batch
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.source import FrameSource
from dcae_core.evaluator import Diverged, evaluate
from dcae_core.losses import Objective
from dcae_core.methods.base import Method
from dcae_core.metrics import CurvePoint, Metric, mean_scores
from dcae_core.optimizer import Optimizer
from dcae_core.replay import CudaGraphStep
from dcae_core.workers import Workers

_MOST_BYTES_A_PIXEL = 32 << 10  # Twice what the largest built-in network takes
_SHARED_MEMORY, _BATCHES_A_LOADER = Path("/dev/shm"), 4  # Two wait, and other trials need room too.
_VIEWS = "views."  # The pose network is no part of the model, so it is stored with the optimiser's state.
_HEADROOM = 1.3  # For cuDNN's workspace, and the gaps that the allocator leaves


@dataclass(frozen=True)
class Start:
    """The stored weights that a config names, where a worker has its own way to them."""

    pretrained: Path | None = None
    init: Checkpoint | None = None


def initial_method(config: RunConfig, device: torch.device, start: Start | None = None) -> Method:
    """The method before training. One seed gives one set of weights, on any device."""
    torch.manual_seed(config.seed)
    method, start = methods.build(config.method), start or Start()
    if start.init:
        method.load_state_dict(start.init.weights_for(method), strict=False)
    elif name := config.method.imagenet_weights:
        method.load_imagenet(imagenet.read(start.pretrained or imagenet.locate(name)))
    return hardware.to_device(method, device)


class Trainer:
    """Each step depends only on the weights, the optimiser's state, the seed and the step's number.

    That is what makes a resumed run equal to an undisturbed one. The validation frames feed the curve and
    nothing else: the model is the last step's, so ground truth has no say in it.
    """

    def __init__(
        self,
        config: RunConfig,
        train: FrameSource,
        validation: FrameSource,
        workers: Workers,
        loaders: int = 0,
        start: Start | None = None,
        metrics: Sequence[Metric] = (),
        *,
        fit: bool = True,
    ) -> None:
        """`fit` trades time for memory where a step would not fit its GPU."""
        self.config, self.workers = config, workers
        self.method = initial_method(config, workers.device, start)
        self.step = 0
        self.curve: list[CurvePoint] = []
        self.bf16 = hardware.uses_bf16(config.precision, workers.device)
        on_gpu = workers.device.type == "cuda"
        self.saving: memory.Saving = _saving(config, train, workers) if on_gpu and fit else "keep"
        wanted = (
            config.method.name in methods.BUILT_IN if config.cuda_graphs == "auto" else config.cuda_graphs
        )
        self.replays = wanted and on_gpu and workers.count == 1 and self.saving == "keep"
        self._frozen = False
        self._replayed: CudaGraphStep | None = None
        self._train, self._validation, self._loaders = train, validation, loaders
        self._metrics = metrics
        self.objective = hardware.to_device(Objective(self.method, config.loss), workers.device)
        self._synchronised = workers.synchronised(self.objective)
        self._norms = [layer for layer in self.objective.modules() if isinstance(layer, nn.BatchNorm2d)]
        self._optimizer = Optimizer(self.objective, self.method.parameter_groups(), config.optimizer)

    def run(self, until: int | None = None) -> Iterator[int]:
        """Train to the budget's end, or to `until`, which must be a step with a validation.

        Yields the step whenever the curve grows and a checkpoint is safe.
        """
        budget = self.config.budget
        pause_every = max(1, min(budget.steps // 40, 100))
        validate_at = {budget.steps * (n + 1) // budget.validations for n in range(budget.validations)}
        recent: list[dict[str, Tensor]] = []
        for batch in self.batches(until or budget.steps):
            batch = batch.to(self.workers.device)
            recent.append(self.take_step(batch))
            if self.step % pause_every == 0 or self.step in validate_at or self.step == budget.steps:
                self._record_losses(recent)
                recent.clear()
                if self.step in validate_at:
                    self._record_validation(batch)
                yield self.step

    def checkpoint(self) -> Checkpoint:
        """All that `resume` needs."""
        notes = {"step": self.step, "curve": [asdict(point) for point in self.curve]}
        state = self._optimizer.state() | self.objective.views.state_dict(prefix=_VIEWS)
        return Checkpoint(self.config, self.method.state_dict(), notes, state)

    def resume(self, checkpoint: Checkpoint) -> None:
        self.method.load_state_dict(checkpoint.weights)
        state = dict(checkpoint.optimizer)
        views = self.objective.views
        views.load_state_dict({name: state.pop(_VIEWS + name) for name in views.state_dict()})
        self._optimizer.resume(state)
        self.step = checkpoint.notes["step"]
        self.curve = [CurvePoint(**point) for point in checkpoint.notes["curve"]]

    def batches(self, until: int) -> DataLoader[Batch]:
        slots = self.workers.share(self.config.budget.batch_size)
        batches = TrainingBatches(self._train, self.config, slots)
        loaders = _fitting(self._loaders, batches)
        return DataLoader(
            batches,
            batch_size=None,
            sampler=range(self.step, until),
            num_workers=loaders,
            # A forked loader starts at once, and has the user's own layout. A spawned one imports anew.
            multiprocessing_context="fork" if loaders and sys.platform == "linux" else None,
            pin_memory=self.workers.device.type == "cuda",
        )

    def take_step(self, batch: Batch) -> dict[str, Tensor]:
        settings, steps = self.config.optimizer, self.config.budget.steps
        warm_up = (self.step + 1) / max(settings.warm_up * steps, 1)
        decay = (1 + math.cos(math.pi * self.step / steps)) / 2
        # For methods that draw random numbers, such as dropout.
        torch.manual_seed(
            np.random.default_rng([self.config.seed, self.step, self.workers.rank]).integers(2**62)
        )

        if (frozen := self.step >= settings.freeze_norms_at * steps) != self._frozen:
            self._frozen, self._replayed = frozen, None
        if self.replays and self._replayed is None:
            self._replayed = CudaGraphStep(self._forward_backward)
        values = (self._replayed or self._forward_backward)(batch)
        self._optimizer.step(settings.learning_rate * min(warm_up, decay))
        self.step += 1
        return values

    def _forward_backward(self, batch: Batch) -> dict[str, Tensor]:
        self.objective.train()
        for norm in self._norms:
            norm.train(not self._frozen)
        self.objective.zero_grad()
        rounding = torch.autocast(self.workers.device.type, torch.bfloat16, enabled=self.bf16)
        with hardware.without_tf32(tuned=True):
            with rounding, memory.saving(self.method, self.saving):
                terms, watched = self._synchronised(batch)
            with memory.statistics_held(self._norms if self.saving != "keep" else []):
                torch.stack(list(terms.values())).sum().backward()
        longest = self.config.optimizer.max_gradient_norm
        torch.nn.utils.clip_grad_norm_(self.objective.parameters(), longest, foreach=True)
        return {f"loss/{name}": term.detach() for name, term in terms.items()} | watched

    def _record_losses(self, recent: list[dict[str, Tensor]]) -> None:
        # Losses stay on the device between pauses, because reading one waits for the GPU.
        mine = {name: torch.stack([terms[name] for terms in recent]).mean().item() for name in recent[0]}
        everyone = self.workers.gather(mine)
        means = {name: sum(theirs[name] for theirs in everyone) / len(everyone) for name in mine}
        weights = torch.nn.utils.get_total_norm(self.method.parameters()).item()
        if not math.isfinite(weights + sum(means.values())):
            raise Diverged(f"The loss or the weights stopped being finite by step {self.step}.")
        self.curve += [CurvePoint(self.step, *named) for named in means.items()]

    def _record_validation(self, batch: Batch) -> None:
        total = len(self._validation)
        count = min(total, self.config.budget.curve_frames)
        frames = evaluate(
            self.method,
            self._validation,
            self.workers,
            (n * total // count for n in range(count)),
            self._metrics,
        )
        scores = mean_scores([frame.scores for frame in frames])
        for name in dict.fromkeys(["rmse_mm", "mae_mm", *(metric.name for metric in self._metrics)]):
            if (value := scores.get(name)) is not None:
                self.curve.append(CurvePoint(self.step, f"curve/{name}", value))
        with torch.no_grad():
            diagnostics = self.method.diagnostics(self.objective.as_method_reads(batch))
        self.curve += [CurvePoint(self.step, *named) for named in diagnostics.items()]


def _fitting(loaders: int, batches: TrainingBatches) -> int:
    """Loaders hand their batches over in shared memory, of which Docker gives 64 MB unless it is told to."""
    if not (loaders and _SHARED_MEMORY.is_dir()):
        return loaders
    room = shutil.disk_usage(_SHARED_MEMORY).free // (_BATCHES_A_LOADER * batches[0].nbytes)
    if room < loaders:
        warnings.warn(
            f"{_SHARED_MEMORY} has room for {room} of {loaders} loaders. Make it larger.", stacklevel=1
        )
    return min(loaders, room)


def step_bytes(config: RunConfig, train: FrameSource, workers: Workers, saving: memory.Saving) -> int:
    """The most memory that one worker's step holds, from a step on two small crops."""
    budget, size = config.budget, train.size(0)
    full = min(budget.crop_height, size[0]), min(budget.crop_width, size[1])
    sizes = {"batch_size": 2, "crop_height": min(full[0], 64), "crop_width": min(full[1], 128)}
    small = config.changed({f"budget.{key}": value for key, value in sizes.items()})
    if small.method.imagenet_weights:
        small = small.changed({"method.pretrained": None})
    trainer = Trainer(small, train, train, Workers(workers.device), fit=False)
    trainer.saving, trainer.replays = saving, False
    batch = next(iter(trainer.batches(1))).to(workers.device)
    held = memory.peak_bytes(lambda: trainer.take_step(batch), trainer.method)
    pixels = len(workers.share(budget.batch_size)) * full[0] * full[1]
    # Each parameter has its gradient, Adam's two moments, and a copy for bf16 or for DDP.
    return held * pixels // batch.sparse_m.numel() + 5 * 4 * trainer.method.parameter_count()


def _saving(config: RunConfig, train: FrameSource, workers: Workers) -> memory.Saving:
    """The quickest way that fits. All workers take the same, since recomputed batch norms communicate."""
    budget, free = config.budget, min(workers.gather(memory.free_bytes(workers.device)))
    if budget.batch_size * budget.crop_height * budget.crop_width * _MOST_BYTES_A_PIXEL < free:
        return "keep"
    for saving in ("keep", "recompute"):
        if max(workers.gather(step_bytes(config, train, workers, saving))) * _HEADROOM < free:
            return saving
    return "offload"
