"""The rivals' sizes, their pretrained encoders, and what is particular to each."""

import pickle

import pytest
import torch
from safetensors.torch import save_file

from dcae_core import methods, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import BUDGETS
from dcae_core.errors import UsageError
from dcae_core.layers.resnet import ResUNet
from dcae_core.trainer import initial_method
from dcae_platform.placement import Request
from dcae_platform.run.preparation import prepare
from dcae_platform.study import Ablation
from support import CPU, batch_of

HUB_MODEL = "timm/resnet18.a1_in1k"


def configured(name, **changes):
    return presets.named(name).changed({f"method.{key}": value for key, value in changes.items()})


@pytest.mark.parametrize(
    ("name", "changes", "count"),
    [
        ("s2d", {}, 26_107_329),
        ("s2d", {"input": "d"}, 26_107_329),
        ("s2d", {"input": "g", "resnet": 18}, 15_999_169),
        ("s2d", {"input": "rgb"}, 26_108_481),
        ("s2d", {"input": "rgbd"}, 26_108_193),
        ("s2d", {"width": 32}, 6_531_809),
        ("s2d", {"narrowing": 4}, 1_635_441),
        ("nlspn", {}, 26_231_779),
        ("nlspn", {"resnet": 18}, 16_123_619),
        ("nlspn", {"confidence": "none"}, 26_231_779 - 37_793),
        ("sparse-convs", {}, 25_585),
        ("nconv", {}, 481),
        ("ir", {}, pytest.approx(11_630_000, abs=5_000)),
    ],
)
def test_published_sizes(name, changes, count):
    with torch.device("meta"):
        assert methods.build(configured(name, **changes).method).parameter_count() == count


@pytest.mark.parametrize("name", presets.names())
def test_a_budget_changes_nothing_but_the_budget(name):
    preset = presets.named(name)
    for budget in BUDGETS:
        assert preset.with_budget(budget) == preset.changed({"budget": BUDGETS[budget]})


def test_small_networks_have_names_of_their_own():
    with torch.device("meta"):
        sizes = [
            methods.build(presets.named(name).with_budget("quick").method).parameter_count()
            for name in ("nlspn", "nlspn-small")
        ]
    assert sizes == [26_231_779, 1_013_987]
    assert presets.named("s2d-self").with_budget("quick").loss.depth_norm == 2


@pytest.mark.parametrize(("mode", "colours", "reads"), [("d", 1, "d"), ("g", 1, "i"), ("rgbd", 3, "di")])
def test_sparse_to_dense_reads_the_inputs_of_its_mode(mode, colours, reads):
    config = configured("s2d", input=mode, narrowing=8, down_sample=True, pairs=3)
    method, batch = initial_method(config, CPU), batch_of(37, 53, colours=colours)
    depth_m = method(batch.sparse_m, batch.image).depth_m
    others = {"d": (batch.sparse_m.flip(3), batch.image), "i": (batch.sparse_m, batch.image.flip(3))}
    assert "".join(key for key in others if not torch.equal(method(*others[key]).depth_m, depth_m)) == reads


def test_sparse_convolutions_reach_12_pixels():
    sparse_m = torch.zeros(1, 1, 41, 41)
    sparse_m[..., 20, 20] = 10
    depth_m = initial_method(presets.sparse_convs(), CPU)(sparse_m).depth_m[0, 0]
    assert (depth_m[8:33, 8:33] != 0).all() and depth_m.count_nonzero() == 25 * 25


def test_normalised_convolutions_keep_a_wall_and_leave_their_weights_as_they_are():
    method, sparse_m = initial_method(presets.nconv(), CPU), 30.0 * (batch_of().sparse_m > 0)
    before = {name: value.clone() for name, value in method.state_dict().items()}
    prediction = method(sparse_m)
    assert (prediction.depth_m - 30).abs().max() < 0.15  # The biases of its layers
    assert prediction.confidence.min() > 0 and prediction.confidence.max() <= 1
    assert all(torch.equal(value, before[name]) for name, value in method.state_dict().items())


@pytest.fixture(scope="module")
def resnet18():
    torch.manual_seed(7)
    return ResUNet(64, 18).stages.state_dict() | {"fc.weight": torch.ones(2, 512)}


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_an_encoder_starts_from_a_file_that_its_checkpoint_then_does_without(resnet18, suffix, tmp_path):
    path = tmp_path / f"resnet{suffix}"
    (torch.save if suffix == ".pth" else save_file)(resnet18, path)
    config = configured("s2d", resnet=18, narrowing=4, pretrained=str(path))
    method = initial_method(config, CPU)
    assert torch.equal(method.body.stages.layer2[0].conv1.weight, resnet18["layer2.0.conv1.weight"][:32, :16])
    with pytest.raises(UsageError, match="ResNet-34"):
        initial_method(config.changed({"method.resnet": 34}), CPU)
    path.unlink()
    assert (
        Checkpoint(config, method.state_dict(), {}, {}).method().parameter_count() == method.parameter_count()
    )


def test_pretrained_weights_count_by_content_and_not_by_name(resnet18, streets, tmp_path):
    def trial_id(name, weights):
        save_file(weights, tmp_path / name)
        base = configured("nlspn", resnet=18, narrowing=8, pretrained=str(tmp_path / name))
        return (
            prepare(Ablation("s", base, {"a": {}}), "quick", 1, streets, tmp_path, Request())
            .plan.trials[0]
            .trial_id
        )

    other = resnet18 | {"layer1.0.bn1.bias": torch.ones(64)}
    ids = [trial_id(f"{at}.safetensors", weights) for at, weights in enumerate([resnet18, resnet18, other])]
    assert ids[0] == ids[1] != ids[2]


def test_a_bad_weights_file_is_named_and_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap(), 2))
    (tmp_path / "text.safetensors").write_text("<html>")
    for name, message in [
        ("trap.pth", "plain weights"),
        ("text.safetensors", "plain weights"),
        ("no.pt", "no file"),
    ]:
        with pytest.raises(UsageError, match=message):
            initial_method(configured("s2d", narrowing=8, pretrained=str(tmp_path / name)), CPU)
    assert not (tmp_path / "ran").exists()


def test_weights_come_from_the_hub_by_name(monkeypatch):
    from huggingface_hub import constants, try_to_load_from_cache
    from safetensors.torch import load_file

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    if not isinstance(path := try_to_load_from_cache(HUB_MODEL, "model.safetensors"), str):
        pytest.skip(f"Needs: hf download {HUB_MODEL} model.safetensors")
    method = initial_method(configured("nlspn", resnet=18, pretrained=HUB_MODEL), CPU)
    assert torch.equal(
        method.body.stages.layer4[1].bn2.running_var, load_file(path)["layer4.1.bn2.running_var"]
    )


def test_a_very_narrow_encoder_trains_in_bf16():
    """oneDNN's strided 1x1 convolution would abort the process here, on a CPU with native bf16."""
    method = initial_method(configured("s2d", resnet=18, narrowing=8), CPU)
    with torch.autocast("cpu", torch.bfloat16):
        depth_m = method(torch.rand(8, 1, 64, 192), torch.rand(8, 1, 64, 192)).depth_m
    depth_m.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())
