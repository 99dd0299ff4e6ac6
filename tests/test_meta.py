"""Faults that only a GPU would show, found on the `meta` device, whose tensors have shapes but no values."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dcae_core import presets
from dcae_core.data.batches import TrainingBatches
from dcae_core.methods.base import FrameByFrame, predict
from dcae_core.methods.nconv import Nconv
from dcae_core.trainer import Trainer, initial_method
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from support import METHODS, NETWORKS, batch_of, small

META = torch.device("meta")
LEARNED = [name for name in METHODS if presets.named(name).method.learned]


class DeviceFault(Exception):
    pass


class OneDevice(TorchDispatchMode):
    """Refuses what would fail on a GPU, or stall it: mixing devices, and copies in either direction."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        devices = {each.device.type for each in tensors if each.ndim or each.is_meta}
        if tensors and (target := (kwargs or {}).get("device")):
            devices.add(torch.device(target).type)
        if len(devices) > 1 or ("meta" in devices and function is torch.ops.aten._local_scalar_dense.default):
            raise DeviceFault(function)
        return function(*args, **(kwargs or {}))


@contextmanager
def on_meta():
    """It has no autocast, no fused Adam and no foreach kernels. Those are PyTorch's own, in any case."""
    autocast, clip = torch.autocast, torch.nn.utils.clip_grad_norm_
    with ExitStack() as stack:
        for name, stand_in in {
            "torch.autocast": lambda _, *rest, **options: autocast("cpu", *rest, **options),
            "dcae_core.optimizer.adam": lambda *_, **__: None,
            "torch.nn.utils.clip_grad_norm_": lambda parameters, most, **_: clip(
                parameters, most, foreach=False
            ),
        }.items():
            stack.enter_context(mock.patch(name, stand_in))
        yield


def take_a_step(config, batch):
    with on_meta():
        trainer = Trainer(config.changed({"precision": "fp32"}), None, None, Workers(META))
        batch = batch.to(META)
        with OneDevice():
            return trainer.take_step(batch)


@pytest.fixture(scope="module")
def data(streets):
    return Data.open(streets)


@pytest.mark.parametrize("name", LEARNED)
def test_a_training_step_stays_on_its_device(data, name):
    config = small(name).changed({"budget.crop_width": 64, "loss.poses": presets.named(name).loss.poses})
    batch = TrainingBatches(data.training(config, build_cache=True), config, range(2))[0]
    assert all(value.is_meta for value in take_a_step(config, batch).values())


@pytest.mark.parametrize("name", NETWORKS)
def test_inference_stays_on_its_device(name):
    config = small(name)
    method = initial_method(config, META).eval()
    if isinstance(method, FrameByFrame):  # Which works on the host, and says so by its class
        assert not config.method.learned
        return
    # The size of this one's grid follows the points. Its path for batches has the same layers.
    method.train(config.method.name == "grid-blend")
    batch = batch_of(colours=3 if config.method.inference_image == "rgb" else 1).to(META)
    with on_meta(), OneDevice(), torch.no_grad():
        depth_m = predict(method, batch.sparse_m, batch.image, batch.intrinsics).depth_m
    assert depth_m.is_meta and depth_m.shape == batch.sparse_m.shape


@pytest.mark.parametrize(
    "fault",
    [
        lambda depth_m: depth_m + torch.zeros(depth_m.shape),
        lambda depth_m: depth_m + torch.zeros(depth_m.shape).to(depth_m.device),
        lambda depth_m: depth_m / depth_m.max().item(),
        lambda depth_m: depth_m * depth_m.detach().numpy().max(),
        lambda depth_m: depth_m * depth_m.detach().cpu().numpy().max(),
    ],
    ids=["a CPU tensor", "a copy from the host", "item", "numpy", "cpu"],
)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    forward, step = Nconv.forward, partial(take_a_step, small("nconv"), batch_of())

    def faulty(self, *inputs):
        prediction = forward(self, *inputs)
        return replace(prediction, depth_m=fault(prediction.depth_m))

    assert step()
    monkeypatch.setattr(Nconv, "forward", faulty)
    with pytest.raises((DeviceFault, TypeError), match=r"aten|meta"):
        step()
