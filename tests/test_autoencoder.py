import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dcae_core import methods, presets
from dcae_core.batch import Prediction
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import LossConfig
from dcae_core.data.points import see_through
from dcae_core.layers.fill import nearest_surfaces, pyramid_fill
from dcae_core.losses import Objective
from dcae_core.trainer import initial_method
from support import CPU, batch_of


def paper(**changes):
    return initial_method(presets.dcae_paper().changed({f"method.{k}": v for k, v in changes.items()}), CPU)


def test_the_auto_encoder_is_two_like_u_nets_of_the_papers_size():
    method = paper()
    assert method.parameter_count() == pytest.approx(2_290_000, rel=0.01)
    encoder, decoder = ([p.shape for p in net.parameters()] for net in (method.encoder, method.decoder))
    assert encoder[1:] == decoder[1:]


@pytest.mark.parametrize("name", ["dcae", "dcae-paper"])
def test_depth_comes_from_the_latent_alone(name):
    method, batch = initial_method(presets.named(name), CPU), batch_of()
    prediction = method(batch.sparse_m, batch.image)
    assert torch.equal(
        method.decode(prediction.maps["latent"], batch.sparse_m.shape[2:])[0], prediction.depth_m
    )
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
    Objective(method, LossConfig())(batch_of())[0]["guidance"].backward()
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
    assert method(batch.sparse_m).maps["latent"].shape == (2, channels, -(-37 // stride), -(-53 // stride))
    sum(Objective(method, LossConfig())(batch)[0].values()).backward()
    assert all(parameter.grad is not None for parameter in method.parameters())  # DDP would hang otherwise.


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


def test_the_filled_stem_never_goes_beyond_its_fills():
    method, sparse_m = initial_method(presets.dcae(), CPU).eval(), batch_of().sparse_m
    with torch.no_grad():
        method.encoder.head.bias[2:] = 50
        assert method(sparse_m).depth_m.min() > 0.95 * sparse_m[sparse_m > 0].min()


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
    assert trained.guidance(prediction.maps["latent"], batch.image) == 0
    assert torch.equal(replaced(0 * batch.sparse_m, batch.image).depth_m, prediction.depth_m)
    assert torch.allclose(
        trained.decode(prediction.maps["latent"], (48, 64))[0], prediction.depth_m, rtol=1e-3
    )


def test_a_constant_mapping_keeps_no_contrast():
    method, batch = paper(**{"guidance.source": "cnn"}), batch_of()
    assert method.diagnostics(batch)["mapping/contrast"] > 0.1 and paper().diagnostics(batch) == {}
    with torch.no_grad():
        method.guidance.mapping[0][0].weight.zero_()
        method.guidance.mapping[0][0].bias.fill_(5)
    assert method.diagnostics(batch)["mapping/contrast"] < 1e-4


@pytest.mark.parametrize(("sign", "flagged"), [(1, False), (-1, True), (0, True)])
def test_guidance_that_has_not_taken_hold_is_flagged(sign, flagged):
    method, batch = methods.build(presets.dcae_paper().method), batch_of(32, 48, colours=1)
    latent = sign * method.config.guidance.as_features(batch.image) / 2 + 3
    watched = method.watched(Prediction(batch.sparse_m, maps={"_guided": latent}), batch)
    last = {name: value.item() for name, value in watched.items()}
    assert last == {"guidance/correlation": pytest.approx(sign, abs=1e-3)}
    assert method.flags(last) == {"weak_guidance": flagged}


def test_far_from_all_points_the_papers_model_gives_the_typical_depth_whatever_its_weights():
    method = methods.build(presets.dcae_paper().method)
    for parameter in method.parameters():
        parameter.data += 0.01
    assert method(torch.zeros(1, 1, 32, 48)).depth_m.unique().tolist() == [16]


def test_keeping_edges_drops_an_enclosed_point_and_not_the_background_beside_an_object():
    sparse_m = np.zeros((40, 60), np.float32)
    sparse_m[::4, ::2] = 50
    sparse_m[::4, 20:40:2] = 10
    sparse_m[20, 30] = 50
    assert np.argwhere(see_through(sparse_m, keep_edges=True)).tolist() == [[20, 30]]
    assert see_through(sparse_m)[20, [18, 30, 40]].all()
