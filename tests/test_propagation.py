import itertools
import math

import pytest
import torch

from dcae_core import presets
from dcae_core.layers.propagation import NonLocal, Ring, propagate, to_weights
from dcae_core.losses import Objective
from dcae_core.trainer import initial_method
from support import CPU, batch_of

NORMALISATIONS = ["abs-sum", "abs-sum-star", "tanh-c", "tanh-gamma"]
RING = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]
SIZE = (5, 7)


def bilinear(plane, row, column):
    corners = itertools.product(*((math.floor(at), math.floor(at) + 1) for at in (row, column)))
    return sum(
        (1 - abs(row - r)) * (1 - abs(column - c)) * plane[r][c]
        for r, c in corners
        if 0 <= r < SIZE[0] and 0 <= c < SIZE[1]
    )


def slow(depth, offsets, affinities, confidence, kind, steps):
    """Pixel by pixel, from the paper's equations, with gamma = 4."""
    depth, offsets, affinities, confidence = (x[0].tolist() for x in (depth, offsets, affinities, confidence))
    depth = depth[0]

    def updated(r, c):
        places = [
            (r + dr + offsets[2 * k][r][c], c + dc + offsets[2 * k + 1][r][c])
            for k, (dr, dc) in enumerate(RING)
        ]
        raw = [affinities[k][r][c] for k in range(8)]
        squashed = {"tanh-c": [math.tanh(a) / 8 for a in raw], "tanh-gamma": [math.tanh(a) / 4 for a in raw]}
        weights = [
            q * bilinear(confidence[0], *at) for q, at in zip(squashed.get(kind, raw), places, strict=True)
        ]
        total = sum(map(abs, weights)) + 1e-4
        weights = [w / {"abs-sum": total, "tanh-c": 1}.get(kind, max(total, 1)) for w in weights]
        around = sum(w * bilinear(depth, *at) for w, at in zip(weights, places, strict=True))
        return (1 - sum(weights)) * depth[r][c] + around

    for _ in range(steps):
        depth = [[updated(r, c) for c in range(SIZE[1])] for r in range(SIZE[0])]
    return torch.tensor(depth)


def nlspn(**changes):
    config = (
        presets.named("nlspn-small")
        .with_budget("smoke")
        .changed({f"method.{k}": v for k, v in changes.items()})
    )
    return initial_method(config, CPU)


def steered(method, offsets, affinities, confidence):
    """The method's own neighbours and weights, had its network predicted these."""
    predicted = affinities if method.config.neighbours == "fixed" else torch.cat([offsets, affinities], dim=1)
    method.steering.register_forward_hook(lambda *_: predicted)
    return method.steer(torch.zeros(1, 8, *SIZE), confidence, None)


@pytest.mark.parametrize("kind", NORMALISATIONS)
@pytest.mark.parametrize("neighbours", ["non-local", "fixed"])
def test_propagation_equals_a_slow_loop(kind, neighbours):
    torch.manual_seed(1)
    depth, confidence = torch.rand(2, 1, 1, *SIZE)
    offsets, affinities = (
        1.5 * torch.randn(1, 16, *SIZE) * (neighbours != "fixed"),
        0.6 + torch.randn(1, 8, *SIZE),
    )
    gatherer, weights = steered(
        nlspn(normalisation=kind, neighbours=neighbours), offsets, affinities, confidence
    )
    expected = slow(depth, offsets, affinities, confidence, kind, 3)
    assert (propagate(depth, weights, gatherer, 3)[0, 0] - expected).abs().max() < 1e-5
    assert (expected - depth[0, 0]).abs().max() > 0.1


def test_zero_confidence_removes_exactly_the_neighbours_that_sample_that_pixel():
    torch.manual_seed(0)
    offsets, confidence = torch.randint(-2, 3, (1, 16, *SIZE)).float(), torch.ones(1, 1, *SIZE)
    method, affinities = nlspn(normalisation="tanh-c"), torch.ones(1, 8, *SIZE)
    _, before = steered(method, offsets, affinities, confidence)
    confidence[..., 2, 3] = 0
    _, after = steered(method, offsets, affinities, confidence)
    sampling = [
        [k, r, c]
        for k, r, c in itertools.product(range(8), *map(range, SIZE))
        if (r + RING[k][0] + offsets[0, 2 * k, r, c], c + RING[k][1] + offsets[0, 2 * k + 1, r, c]) == (2, 3)
    ]
    changed = (before - after)[0].abs() > 1e-4
    assert (
        len(sampling) > 3 and changed.nonzero().tolist() == sampling and after[0][changed].abs().max() < 1e-6
    )


@pytest.mark.parametrize("kind", NORMALISATIONS)
@pytest.mark.parametrize("bf16", [False, True])
def test_zero_affinities_leave_the_depth_alone_and_give_finite_gradients(kind, bf16):
    affinities, depth_m = torch.zeros(1, 8, *SIZE, requires_grad=True), 50 * torch.rand(1, 1, *SIZE)
    with torch.autocast("cpu", enabled=bf16):
        found = propagate(depth_m, to_weights(affinities, kind), NonLocal(torch.zeros(1, 16, *SIZE)), 18)
    found.sum().backward()
    assert torch.equal(found, depth_m) and affinities.grad.isfinite().all()


def test_cspn_is_anchored_to_the_initial_depth_and_spreads_the_measured_one():
    initial_m, measured_m = torch.full((1, 1, 1, 3), 10.0), torch.tensor([[[[20.0, 0, 0]]]])
    weights = torch.zeros(1, 8, 1, 3)
    weights[:, 3] = 0.5  # The neighbour on the left
    assert propagate(initial_m, weights, Ring(), 2, measured_m=measured_m, anchored=True).tolist() == [
        [[[5, 15, 12.5]]]
    ]
    assert propagate(initial_m, weights, Ring(), 2, measured_m=measured_m)[..., 1] == 17.5


@pytest.mark.parametrize("neighbours", ["non-local", "fixed"])
@pytest.mark.parametrize("affinity", ["learned", "colour"])
@pytest.mark.parametrize("confidence", ["continuous", "binary", "blend", "none"])
def test_every_form_of_nlspn_gives_all_its_parameters_a_gradient(neighbours, affinity, confidence):
    method = nlspn(neighbours=neighbours, affinity=affinity, confidence=confidence, resnet=18, steps=2)
    sum(Objective(method, presets.nlspn().loss)(batch_of(21, 35, colours=3))[0].values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())
