"""What only a GPU can show. None of it needs Ray."""

import numpy as np
import pytest
import torch

from dcae_core import hardware, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.data.source import ALL
from dcae_core.errors import UsageError
from dcae_core.evaluator import complete
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from support import CPU, METHODS, small

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU")

GPU = torch.device("cuda")
LEARNED = [name for name in METHODS if presets.named(name).method.learned]


def trainer_for(root, name, loaders=0, **changes):
    config = small(name)
    config = config.changed({"budget.steps": 12, "budget.validations": 2, "precision": "fp32"} | changes)
    data = Data.open(root)
    frames = [split(config, build_cache=True) for split in (data.training, data.validation)]
    return Trainer(config, *frames, Workers(GPU), loaders)


def gradients(trainer):
    return torch.cat([each.grad.flatten() for each in trainer.objective.parameters() if each.requires_grad])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in LEARNED),
        ("s2d", {"method.dropout": 0.5}),
        ("voiced", {"loss.poses": "learned"}),
    ],
)
def test_a_replayed_step_has_the_losses_and_gradients_of_a_plain_one(streets, name, changes):
    replayed, plain = (trainer_for(streets, name, cuda_graphs=on, **changes) for on in (True, False))
    for batch in replayed.batches(12):
        # Sums on a GPU come in any order, so two runs would drift apart.
        plain.objective.load_state_dict(replayed.objective.state_dict())
        ours, theirs = (trainer.take_step(batch.to(GPU)) for trainer in (replayed, plain))
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-6)
        assert (gradients(replayed) - gradients(plain)).norm() < 0.02 * gradients(plain).norm()


@pytest.mark.parametrize("name", LEARNED)
def test_no_step_waits_for_the_gpu(streets, name):
    trainer = trainer_for(streets, name, precision="auto")
    first, second = trainer.batches(2)
    trainer.take_step(first.to(GPU))
    torch.cuda.set_sync_debug_mode("error")
    try:
        values = trainer.take_step(second.to(GPU))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.bf16 and values["loss/depth"].isfinite()


@pytest.mark.parametrize("name", LEARNED)
def test_a_model_from_a_gpu_predicts_the_same_on_a_cpu(streets, tmp_path, name):
    trainer = trainer_for(streets, name, loaders=2, precision="auto")
    list(trainer.run())
    (tmp_path / "model").write_bytes(trainer.checkpoint().to_bytes())
    frames = Data.open(streets).validation(trainer.config, build_cache=True)
    inputs = frames.sparse_m(0, ALL, ALL), frames.image(0, ALL, ALL)
    there = complete(trainer.method, *inputs, GPU, frames.intrinsics(0)).depth_m.cpu()
    here = complete(Checkpoint.read(tmp_path / "model").method(), *inputs, CPU, frames.intrinsics(0)).depth_m
    assert (there - here).abs().mean() < 1e-4


@pytest.mark.parametrize("name", ["dcae", "nlspn"])
@pytest.mark.parametrize("graphs", [False, True])
def test_a_resumed_run_follows_an_undisturbed_one(streets, tmp_path, name, graphs):
    first, second = (trainer_for(streets, name, loaders=2, cuda_graphs=graphs) for _ in range(2))
    list(first.run(6))
    (tmp_path / "resume").write_bytes(first.checkpoint().to_bytes())
    second.resume(Checkpoint.read(tmp_path / "resume"))
    assert list(first.run()) == list(second.run())
    np.testing.assert_allclose(
        *([point.value for point in each.curve] for each in (first, second)), rtol=0.02
    )


def connect_two(rank, folder):
    torch.distributed.init_process_group("nccl", f"file://{folder}/meeting", rank=rank, world_size=2)
    try:
        Workers(GPU, rank, 2).connect()
    except UsageError as error:
        (folder / str(rank)).write_text(str(error))


def test_a_fault_in_setting_up_nccl_is_named(tmp_path):
    # NCCL refuses two workers on one card.
    torch.multiprocessing.spawn(connect_two, (tmp_path,), 2)
    assert all("NCCL cannot connect" in (tmp_path / rank).read_text() for rank in "01")


def test_the_card_is_accepted():
    assert hardware.gpu_faults() == [""] * torch.cuda.device_count()
