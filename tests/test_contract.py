"""What every named method must do. Registering a method enrols it here."""

import pickle
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from PIL import Image

from dcae_core import presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import LossConfig
from dcae_core.errors import UsageError
from dcae_core.evaluator import score
from dcae_core.losses import Objective
from dcae_core.methods.base import predict
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from support import CPU, METHODS, NETWORKS, batch_for, files_of, small

NAMES = METHODS
LEARNED = [name for name in NAMES if presets.named(name).method.learned]


def complete(method, batch, count=2):
    batch = Objective(method, LossConfig()).as_method_reads(batch)
    return predict(method, batch.sparse_m[:count], batch.image[:count], batch.intrinsics[:count]).depth_m


@pytest.mark.parametrize("name", NETWORKS)
def test_any_size_comes_back_and_the_input_is_untouched(name):
    method = initial_method(small(name), CPU).eval()
    for size in [(125, 414), (180, 160), (37, 53)]:
        batch = batch_for(small(name), *size)
        before = batch.sparse_m.clone()
        with torch.no_grad():
            depth_m = complete(method, batch, 1)
        assert (depth_m.shape, depth_m.dtype) == ((1, 1, *size), torch.float32)
        assert depth_m.isfinite().all() and depth_m.min() >= 0 and torch.equal(batch.sparse_m, before)


@pytest.mark.parametrize("name", [name for name in NETWORKS if presets.named(name).method.inference_image])
def test_rgba_grey_and_palette_images_serve(name, own_streets):
    for path, mode in zip(files_of(own_streets, "data")[-3:], ["RGBA", "L", "P"], strict=True):
        Image.open(path).convert(mode).save(path)
    frames = Data.open(own_streets).validation(small(name), build_cache=False)
    method = initial_method(small(name), CPU)
    assert all(np.isfinite(score(method, frames, index, CPU).scores.rmse_mm) for index in range(3))


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_input_or_target_gives_finite_outputs_and_gradients(name):
    config = small(name)
    method, whole = initial_method(config, CPU), batch_for(config, 32, 32)
    for bf16, empty in product([False, True], [["sparse_m"], ["target_m"], ["sparse_m", "target_m"]]):
        batch = replace(whole, **dict.fromkeys(empty, 0 * whole.sparse_m))
        with torch.autocast("cpu", enabled=bf16):
            depth_m, loss = complete(method, batch), sum(Objective(method, config.loss)(batch)[0].values())
        assert depth_m.dtype == torch.float32 and depth_m.isfinite().all() and loss.isfinite(), (bf16, empty)
        if name in LEARNED:
            method.zero_grad()
            loss.backward()
            gradients = (each.grad for each in method.parameters() if each.requires_grad)
            assert all(each.isfinite().all() for each in gradients), (bf16, empty)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_checkpoint_carries_its_config_and_weights(name, tmp_path):
    config = small(name).changed({"seed": 5})
    method, batch = initial_method(config, CPU), batch_for(config)
    complete(method, batch)  # Moves the batch norms' statistics.
    (tmp_path / "m").write_bytes(Checkpoint(config, method.state_dict(), {}, {}).to_bytes())
    loaded = Checkpoint.read(tmp_path / "m")
    assert loaded.config == config
    assert torch.allclose(complete(loaded.method(), batch), complete(method.eval(), batch), atol=1e-3)


# grid-blend is the network of dcae-plus, without the optimiser that it needs for so few steps.
@pytest.mark.parametrize("name", [name for name in LEARNED if name != "grid-blend"])
def test_a_learned_method_fits_one_batch(name):
    config = small(name).changed(
        {"budget.steps": 120, "optimizer.learning_rate": 0.01 if name == "nconv" else 0.002}
    )
    # The other frames are noise here. A method that has no depth loss gets a faint one, to be judged by.
    weights = {"colour": 0, "structure": 0, "depth": config.loss.depth_weight or 1e-9}
    config = config.changed({f"loss.{name}_weight": weight for name, weight in weights.items()})
    if config.method.first_stage:  # Its prior is untrained here, and would pull the wrong way.
        config = config.changed({"method.prior_weight": 1e-9})
    trainer, batch = Trainer(config, None, None, Workers(CPU)), batch_for(config, 32, 32)
    # Farther than the input has it, so that a method which starts as an interpolation has something to learn.
    batch = replace(batch, target_m=torch.linspace(43, 8, 32)[:, None].expand_as(batch.sparse_m))
    losses = (trainer.take_step(batch)["loss/depth"] for _ in range(config.budget.steps))
    first = next(losses)
    assert any(max(pair) < 0.25 * first for pair in pairwise(losses))


def test_loading_never_unpickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UsageError, match="not a whole dcae checkpoint"):
        Checkpoint.read(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
