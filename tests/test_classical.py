import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcae_core import methods, presets
from support import batch_of


def completed(name, sparse_m, image=None, **changes):
    config = presets.named(name).changed({f"method.{key}": value for key, value in changes.items()})
    return methods.build(config.method)(sparse_m, image).depth_m


@pytest.mark.parametrize("name", ["ip-basic", "ip-basic-multiscale"])
@pytest.mark.parametrize("depth_m", [12.0, 110.0])
def test_ip_basic_recovers_a_wall_at_any_distance(name, depth_m):
    sparse_m = torch.zeros(1, 1, 60, 60)
    sparse_m[..., 20::4, ::3] = depth_m
    assert (completed(name, sparse_m) - depth_m).abs().max() < 1e-3


@given(seed=st.integers(0, 10_000))
def test_nearest_takes_a_point_that_no_other_is_nearer_than(seed):
    places = np.random.default_rng(seed).choice(20 * 30, 9, replace=False)
    sparse_m = torch.zeros(1, 1, 20, 30)
    sparse_m.view(-1)[places] = torch.arange(1.0, 10)
    rows, columns = np.indices((20, 30))[..., None]
    distances = np.hypot(rows - places // 30, columns - places % 30)
    taken = completed("nearest", sparse_m)[0, 0].long().numpy() - 1
    assert np.allclose(np.take_along_axis(distances, taken[..., None], 2)[..., 0], distances.min(2))


def test_nadaraya_watson_is_its_formula():
    sparse_m = torch.zeros(1, 1, 8, 8)
    sparse_m[0, 0, [0, 7, 3, 5], [1, 2, 6, 5]] = depths_m = torch.tensor([5.0, 10, 20, 40])  # 4 pixels apart
    weights = (
        torch.tensor([(4 - r) ** 2 + (4 - c) ** 2 for r, c in [(0, 1), (7, 2), (3, 6), (5, 5)]]) / -8
    ).exp()
    expected = (weights * depths_m).sum() / weights.sum()
    assert torch.isclose(completed("nadaraya-watson", sparse_m, bandwidth=0.5)[0, 0, 4, 4], expected)


def test_bilateral_is_nadaraya_watson_on_a_plain_image_and_keeps_an_edge_that_the_image_has():
    points, image = batch_of(density=0.2).sparse_m > 0, torch.zeros(2, 3, 48, 64, dtype=torch.uint8)
    step_m = torch.where(torch.arange(64) < 30, 10.0, 30.0)
    blurred_m = completed("nadaraya-watson", points * step_m, bandwidth=1)
    assert torch.allclose(completed("bilateral", points * step_m, image, bandwidth=1), blurred_m, atol=1e-3)
    image[..., 30:] = 255
    assert (completed("bilateral", points * step_m, image, bandwidth=1) - step_m).abs().max() < 0.1
    assert (blurred_m - step_m).abs().max() > 5
