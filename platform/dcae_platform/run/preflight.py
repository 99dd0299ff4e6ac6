"""Trying the user's own code on one batch in the driver, so that a fault shows before Ray starts."""

from collections.abc import Collection, Sequence

import torch

from dcae_core import methods
from dcae_core.batch import Prediction
from dcae_core.config import RunConfig
from dcae_core.data.source import ALL
from dcae_core.errors import UsageError
from dcae_core.evaluator import Completed, complete, score_completed
from dcae_core.layers.fill import pyramid_fill
from dcae_core.methods.base import Method
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform import plugins
from dcae_platform.data.dataset import Data
from dcae_platform.worker.own_metrics import OwnMetric
from dcae_storage.checks import spread

_MOST_CONFIGS = 8  # Of each method
_CROP, _ODD_SIZE = (64, 192), (75, 131)
_CPU = torch.device("cpu")


def try_methods(configs: Collection[RunConfig], data: Data, workers: int) -> None:
    own: dict[str, dict[str, RunConfig]] = {}
    for config in (config for config in configs if config.method.name not in methods.BUILT_IN):
        own.setdefault(config.method.name, {}).setdefault(config.model_dump_json(exclude={"seed"}), config)
    for name, distinct in own.items():
        alike = list(distinct.values())
        for at in spread(len(alike), _MOST_CONFIGS):
            try:
                with plugins.blamed(f"Trying {name} on one batch"):
                    _try_method(alike[at], data, workers)
            except UsageError as error:
                if "cuda" not in str(error.__cause__).lower():  # Or it needs a GPU, and its trials will tell.
                    raise


def try_metrics(metrics: Sequence[OwnMetric], config: RunConfig, data: Data) -> None:
    if not metrics:
        return
    frames = data.validation(config, build_cache=False)
    sparse_m = frames.sparse_m(0, ALL, ALL)
    filled_m = pyramid_fill(torch.from_numpy(sparse_m)[None, None])[0, 0].numpy()
    for metric in metrics:
        with plugins.blamed(f"The metric {metric.name}"):
            score_completed(Completed(filled_m, 1 / (1 + filled_m)), sparse_m, frames, 0, [metric.load()])


def _try_method(config: RunConfig, data: Data, workers: int) -> None:
    frames, (rows, columns) = data.validation(config, build_cache=False), map(slice, _ODD_SIZE)
    method = initial_method(config.changed({"method": config.scored_method}), _CPU)
    sparse_m = frames.sparse_m(0, ALL, ALL)[::-1][rows, columns][::-1].copy()  # The bottom rows have points.
    image = frames.image(0, ALL, ALL) if method.config.inference_image else None
    image = None if image is None else image[::-1][rows, columns][::-1].copy()
    _check(complete(method, sparse_m, image, _CPU, frames.intrinsics(0)), (1, 1, *sparse_m.shape), method)
    if not config.trains_here:
        return
    budget = config.budget
    sizes = {
        "batch_size": 2,
        "crop_height": min(budget.crop_height, _CROP[0]),
        "crop_width": min(budget.crop_width, _CROP[1]),
    }
    config = config.changed({f"budget.{key}": size for key, size in sizes.items()})
    trainer = Trainer(config, train := data.training(config, build_cache=False), train, Workers(_CPU))
    batch = next(iter(trainer.batches(1)))
    trainer.method.register_forward_hook(
        lambda module, _, output: _check(output, batch.sparse_m.shape, module)
    )
    if bad := [name for name, value in trainer.take_step(batch).items() if not value.isfinite().all()]:
        raise UsageError(
            f"{config.method.name} gives a {bad[0]} that is not finite, on its very first batch."
        )
    unused = [
        name for name, each in trainer.method.named_parameters() if each.requires_grad and each.grad is None
    ]
    if unused and workers > 1:
        raise UsageError(
            f"With several workers, every parameter needs a gradient, and {unused[0]} gets none."
        )


def _check(prediction: object, shape: Sequence[int], method: Method | torch.nn.Module) -> None:
    name = f"{type(method).__name__}.forward"
    if not isinstance(prediction, Prediction):
        raise UsageError(f"{name} must return a Prediction, and returned a {type(prediction).__name__}.")
    for part, values in (("depth_m", prediction.depth_m), ("confidence", prediction.confidence)):
        if values is not None and tuple(values.shape) != tuple(shape):
            raise UsageError(
                f"{name} gave a {part} of shape {tuple(values.shape)} for an input of {tuple(shape)}."
            )
    if prediction.depth_m.dtype != torch.float32:
        raise UsageError(
            f"{name} gave depth as {prediction.depth_m.dtype}. It must be float32, so compute the last layer "
            "under torch.autocast(sparse_m.device.type, enabled=False)."
        )
