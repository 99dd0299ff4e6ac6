from functools import partial

import numpy as np
import pytest
import torch

from dcae_core import muon, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import OptimizerConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.points import see_through
from dcae_core.evaluator import Diverged, evaluate
from dcae_core.metrics import mean_scores
from dcae_core.optimizer import Optimizer
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from support import CPU, batch_of, files_of, small

ALONE = Workers(torch.device("cpu"))


def trainer_for(root, name="dcae", cache=True, loaders=0, **changes):
    config = small(name)
    config = config.changed(
        {"budget.steps": 6, "budget.batch_size": 2, "budget.crop_width": 64}
        | ({"method.width": 8} if "dcae" in name else {})
    )
    config = config.changed(changes)
    data = Data.open(root)
    frames = [split(config, build_cache=cache) for split in (data.training, data.validation)]
    return Trainer(config, *frames, ALONE, loaders)


def trained(trainer):
    list(trainer.run())
    return torch.cat([parameter.flatten() for parameter in trainer.method.parameters()])


@pytest.mark.parametrize("name", ["dcae", "dcae-paper", "dcae-plus", "s2d-self", "nlspn"])
def test_a_resumed_run_equals_an_undisturbed_one(streets, tmp_path, name):
    whole, first, second = (trainer_for(streets, name) for _ in range(3))
    for step in first.run():
        if step == 3:
            break
    (tmp_path / "resume").write_bytes(first.checkpoint().to_bytes())
    second.resume(Checkpoint.read(tmp_path / "resume"))
    assert second.step == 3
    assert torch.equal(trained(second), trained(whole)) and second.curve == whole.curve


def test_the_seed_alone_decides_the_result(own_streets):
    uncached = trained(trainer_for(own_streets, cache=False))
    assert torch.equal(trained(trainer_for(own_streets)), uncached)
    assert torch.equal(trained(trainer_for(own_streets, loaders=1)), uncached)
    assert not torch.equal(trained(trainer_for(own_streets, seed=1)), uncached)


@pytest.mark.parametrize("name", ["dcae", "dcae-plus", "s2d-self"])
def test_ground_truth_has_no_part_in_label_free_training(own_streets, name):
    with_truth = trained(trainer_for(own_streets, name))
    for path in files_of(own_streets, "groundtruth"):
        path.unlink()
    assert torch.equal(trained(trainer_for(own_streets, name, **{"budget.validations": 0})), with_truth)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_lowers_the_error(streets, precision):
    changes = {"budget.steps": 150, "budget.crop_width": 128, "precision": precision}
    changes |= {"method.stride": 4, "method.guidance.weight": 0}  # Which learns soonest
    trainer = trainer_for(streets, "dcae-paper", **changes)
    frames = Data.open(streets).validation(trainer.config, build_cache=False)

    def error():
        return mean_scores([frame.scores for frame in evaluate(trainer.method, frames, ALONE)]).mae_mm

    before = error()
    trained(trainer)
    assert trainer.bf16 == (precision == "bf16") and error() < 0.7 * before


def test_divergence_is_noticed(streets):
    with pytest.raises(Diverged):
        trained(trainer_for(streets, **{"optimizer.learning_rate": 1e20}))


def test_workers_split_the_batch_of_a_lone_worker(streets):
    config = presets.dcae()
    frames = Data.open(streets).training(config, build_cache=False)
    whole, odd = (TrainingBatches(frames, config, slots)[7] for slots in (range(8), range(1, 8, 2)))
    assert torch.equal(odd.sparse_m, whole.sparse_m[1::2]) and torch.equal(odd.image, whole.image[1::2])
    assert whole.target_m.any() and not (whole.sparse_m * whole.target_m).any()


def test_a_point_behind_its_neighbour_is_seen_through():
    sparse_m = np.zeros((9, 30), np.float32)
    sparse_m[4, [2, 4, 6, 25]] = 10, 30, 10.5, 30
    assert np.argwhere(see_through(sparse_m)).tolist() == [[4, 4]]


def test_image_controls_change_the_image_alone(streets):
    frames = Data.open(streets).training(presets.dcae(), build_cache=False)
    own, other, constant = (
        TrainingBatches(frames, presets.dcae().changed({"data.image": kind}), range(8))[3]
        for kind in ("own", "other", "constant")
    )
    assert torch.equal(own.sparse_m, other.sparse_m) and torch.equal(own.sparse_m, constant.sparse_m)
    assert not any(torch.equal(ours, theirs) for ours, theirs in zip(own.image, other.image, strict=True))
    assert len(other.image.unique()) > 50 and len(constant.image.unique()) == 1


def test_our_adam_takes_the_steps_of_pytorchs():
    ours, theirs = (initial_method(small("nconv"), CPU) for _ in range(2))
    steps = (
        partial(Optimizer(ours, [], OptimizerConfig(weight_decay=0.1)).step, 0.01),
        torch.optim.Adam(theirs.parameters(), 0.01, weight_decay=0.1).step,
    )
    for method, step in zip((ours, theirs), steps, strict=True):
        for _ in range(3):
            method.zero_grad()
            method(batch_of().sparse_m).depth_m.mean().backward()
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(24, 8, 3, 3), (86, 24, 1, 1)])
def test_muon_steps_along_the_gradient_with_even_singular_values(shape):
    torch.manual_seed(0)
    gradient = torch.randn(shape) * torch.logspace(0, -1, shape[0]).view(-1, 1, 1, 1)
    kernel = torch.zeros(shape).contiguous(memory_format=torch.channels_last)
    muon.step(kernel, gradient, torch.zeros_like(kernel), rate=1)
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    ideal = -0.2 * max(left.shape[0], right.shape[1]) ** 0.5 * left @ right
    assert (kernel.flatten(1) - ideal).norm() < 0.3 * ideal.norm()
