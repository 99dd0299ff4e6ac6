"""The contract that every named method keeps, and what is particular to some."""

import pickle

import pytest
import torch
from torch.nn import functional as F

from dcae_core import presets
from dcae_core.batch import Batch
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import LossConfig
from dcae_core.errors import UsageError
from dcae_core.layers.fill import nearest_surfaces, pyramid_fill
from dcae_core.losses import Objective, depth_loss, smoothness_loss
from dcae_core.trainer import initial_method

CPU = torch.device("cpu")
LEARNED = [name for name in presets.names() if presets.named(name).method.learned]


def batch_of(height=48, width=64, density=0.08, colours=1):
    generator = torch.Generator().manual_seed(0)
    slope_m = torch.linspace(40, 5, height)[:, None].expand(2, 1, height, width)
    sparse_m = slope_m * (torch.rand(slope_m.shape, generator=generator) < density)
    image = torch.randint(256, (2, colours, height, width), generator=generator, dtype=torch.uint8)
    return Batch(sparse_m, sparse_m, image, torch.ones(2, 4))


def paper(**changes):
    return initial_method(presets.dcae_paper().changed({f"method.{k}": v for k, v in changes.items()}), CPU)


@pytest.mark.parametrize("name", presets.names())
@pytest.mark.parametrize("size", [(375, 1242), (228, 304), (37, 53)])
def test_any_size_comes_back_and_the_input_is_untouched(name, size):
    sparse_m = batch_of(*size).sparse_m[:1]
    before = sparse_m.clone()
    with torch.no_grad():
        depth_m = initial_method(presets.named(name), CPU)(sparse_m).depth_m
    assert (depth_m.shape, depth_m.dtype) == (sparse_m.shape, torch.float32)
    assert depth_m.isfinite().all() and torch.equal(sparse_m, before)


@pytest.mark.parametrize("name", presets.names())
@pytest.mark.parametrize("bf16", [False, True])
def test_an_empty_frame_gives_finite_outputs_and_gradients(name, bf16):
    method, batch = initial_method(presets.named(name), CPU), batch_of(density=0)
    with torch.autocast("cpu", enabled=bf16):
        depth_m, loss = (
            method(batch.sparse_m).depth_m,
            sum(Objective(method, LossConfig(depth_norm=2))(batch).values()),
        )
    assert depth_m.dtype == torch.float32 and depth_m.isfinite().all() and loss.isfinite()
    if name in LEARNED:
        loss.backward()
        assert all(parameter.grad.isfinite().all() for parameter in method.parameters())


@pytest.mark.parametrize("name", presets.names())
def test_a_checkpoint_carries_its_config_and_weights(name, tmp_path):
    config = presets.named(name).changed({"seed": 5})
    method, sparse_m = initial_method(config, CPU).eval(), batch_of().sparse_m
    (tmp_path / "m").write_bytes(Checkpoint(config, method.state_dict(), {}, {}).to_bytes())
    loaded = Checkpoint.read(tmp_path / "m")
    assert loaded.config == config
    assert torch.allclose(loaded.method()(sparse_m).depth_m, method(sparse_m).depth_m, atol=1e-4)


def test_loading_never_unpickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UsageError, match="not a whole dcae checkpoint"):
        Checkpoint.read(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_the_auto_encoder_is_two_like_u_nets_of_the_papers_size():
    method = paper()
    assert round(method.parameter_count(), -4) == 2_290_000
    encoder, decoder = ([p.shape for p in net.parameters()] for net in (method.encoder, method.decoder))
    assert encoder[1:] == decoder[1:]


@pytest.mark.parametrize("name", ["dcae", "dcae-paper"])
def test_depth_comes_from_the_latent_alone(name):
    method, batch = initial_method(presets.named(name), CPU), batch_of()
    prediction = method(batch.sparse_m, batch.image)
    assert torch.equal(method.decode(prediction.latent, batch.sparse_m.shape[2:])[0], prediction.depth_m)
    assert torch.equal(method(batch.sparse_m).depth_m, prediction.depth_m)


@pytest.mark.parametrize(
    ("position", "reached", "spared"),
    [
        ("encoder", "encoder.down.3", "encoder.up"),
        ("latent", "encoder.head", "decoder.down"),
        ("decoder", "decoder.down.3", "decoder.up"),
        ("output", "decoder.up.2", "decoder.head"),
    ],
)
def test_guidance_acts_up_to_its_position_and_starts_from_the_vanilla_weights(position, reached, spared):
    method = paper(**{"guidance.position": position})
    for name, weight in paper(**{"guidance.weight": 0}).named_parameters():
        assert torch.equal(weight, method.get_parameter(name))
    Objective(method, LossConfig())(batch_of())["guidance"].backward()
    assert all(p.grad.any() for p in method.get_submodule(reached).parameters())
    assert all(p.grad is None for p in method.get_submodule(spared).parameters())


@pytest.mark.parametrize("norm", [1, 2])
def test_guidance_is_measured_in_grey_levels(norm):
    guidance, latent = paper(**{"guidance.norm": norm}).guidance, torch.zeros(1, 1, 4, 4)
    assert guidance(latent, torch.full((1, 1, 4, 4), 106, dtype=torch.uint8)) == pytest.approx(0.1 * 10**norm)


@pytest.mark.parametrize("stem", ["raw", "filled"])
@pytest.mark.parametrize(
    ("source", "channels", "stride", "finest"), [("rgb", 3, 1, 4), ("cnn", 8, 4, 2), ("grey", 1, 16, 1)]
)
def test_latent_shapes_and_guidance_sources(stem, source, channels, stride, finest):
    changes = {"guidance.source": source, "latent.channels": channels, "latent.stride": stride}
    method, batch = (
        paper(stem=stem, width=8, stride=finest, **changes),
        batch_of(37, 53, colours=1 + 2 * (source == "rgb")),
    )
    assert method(batch.sparse_m).latent.shape == (2, channels, -(-37 // stride), -(-53 // stride))
    sum(Objective(method, LossConfig())(batch).values()).backward()
    assert all(parameter.grad is not None for parameter in method.parameters())  # DDP would hang otherwise.


def test_the_depth_loss_ignores_missing_points():
    target_m = torch.tensor([[[[10.0, 0, 20]]], [[[0, 0, 0]]]])
    assert [depth_loss(torch.full_like(target_m, 12), target_m, norm) for norm in (1, 2)] == [2.5, 17]


def test_the_fill_keeps_points_and_stays_within_their_range():
    sparse_m = batch_of(37, 53, density=0.02).sparse_m
    filled, points = pyramid_fill(sparse_m), sparse_m[sparse_m > 0]
    assert torch.equal(filled[sparse_m > 0], points)
    assert points.min() - 1e-4 <= filled.min() and filled.max() <= points.max() + 1e-4


def test_nearest_surfaces_are_window_minima():
    sparse_m = batch_of(37, 53).sparse_m
    negated = torch.where(sparse_m > 0, -sparse_m, -1e3)
    expected = torch.cat([-F.max_pool2d(negated, size, 1, size // 2) for size in (3, 5, 9)], dim=1)
    assert torch.equal(nearest_surfaces(sparse_m), expected % 1e3)


@pytest.mark.parametrize("name", ["ip-basic", "ip-basic-multiscale"])
@pytest.mark.parametrize("depth_m", [12.0, 110.0])
def test_ip_basic_recovers_a_wall_at_any_distance(name, depth_m):
    sparse_m = torch.zeros(1, 1, 60, 60)
    sparse_m[..., 20::4, ::3] = depth_m
    assert (initial_method(presets.named(name), CPU)(sparse_m).depth_m - depth_m).abs().max() < 1e-3


def test_the_filled_stem_never_goes_beyond_its_fills():
    method, sparse_m = initial_method(presets.dcae(), CPU).eval(), batch_of().sparse_m
    with torch.no_grad():
        method.encoder.head.bias[2:] = 50
        assert method(sparse_m).depth_m.min() > 0.95 * sparse_m[sparse_m > 0].min()


def test_smoothness_is_zero_on_a_plane_and_counts_a_spike():
    plane_m = (torch.arange(5.0)[:, None] + 2 * torch.arange(5.0))[None, None]
    assert smoothness_loss(plane_m) == 0
    plane_m[..., 2, 2] += 9
    assert smoothness_loss(plane_m) == pytest.approx(9 * (4 + 4) / 9)


@pytest.mark.parametrize("stem", ["raw", "filled"])
def test_the_typical_depth_only_rescales_the_world(stem):
    sparse_m = batch_of().sparse_m
    street, room = paper(stem=stem), paper(stem=stem, typical_depth_m=2)
    assert torch.allclose(8 * room(sparse_m / 8).depth_m, street(sparse_m).depth_m)


def test_an_image_latent_has_no_guidance_loss_and_ignores_the_lidar():
    trained, batch = paper(), batch_of()
    config = presets.dcae_paper().changed({"evaluation.latent": "image"})
    replaced = Checkpoint(config.training(), trained.state_dict(), {}, {}).method(config.scored_method)
    prediction = replaced(batch.sparse_m, batch.image)
    assert trained.guidance(prediction.latent, batch.image) == 0
    assert torch.equal(replaced(0 * batch.sparse_m, batch.image).depth_m, prediction.depth_m)
    assert torch.allclose(trained.decode(prediction.latent, (48, 64))[0], prediction.depth_m, rtol=1e-3)


def test_a_constant_mapping_keeps_no_contrast():
    method, batch = paper(**{"guidance.source": "cnn"}), batch_of()
    assert method.diagnostics(batch)["mapping/contrast"] > 0.1 and paper().diagnostics(batch) == {}
    with torch.no_grad():
        method.guidance.mapping[0][0].weight.zero_()
        method.guidance.mapping[0][0].bias.fill_(5)
    assert method.diagnostics(batch)["mapping/contrast"] < 1e-4
