"""The parts of the further baselines, each against a plain statement of what it should give."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.interpolate import LinearNDInterpolator

from dcae_core import methods, presets
from dcae_core.layers import camera, scaffold, windows
from dcae_core.layers.propagation import Ring, propagate, to_weights
from dcae_core.methods.depth_coeff import coefficients
from dcae_core.methods.fusenet import Cloud
from dcae_core.methods.spn import WAYS

SEEDS = st.integers(0, 10_000)
ROWS, COLUMNS = np.indices((30, 41))
INTRINSICS = torch.tensor([[60.0, 50, 22, 9]])


def points(seed, depth_m=None, density=0.06):
    rng = np.random.default_rng(seed)
    depth_m = rng.uniform(2, 80, ROWS.shape) if depth_m is None else depth_m
    return torch.tensor(depth_m * (rng.random(ROWS.shape) < density)).float()[None, None]


@given(SEEDS)
def test_windows_have_the_least_and_the_greatest_point(seed):
    sparse_m = points(seed)
    values = sparse_m[0, 0].numpy()
    for at, size in enumerate((5, 9)):
        least = ndimage.minimum_filter(np.where(values > 0, values, np.inf), size)
        assert windows.minima(sparse_m, (5, 9))[0, at].numpy() == pytest.approx(
            np.nan_to_num(least, posinf=0)
        )
        assert np.array_equal(windows.maxima(sparse_m, (5, 9))[0, at], ndimage.maximum_filter(values, size))


def test_an_outlier_lies_over_1_5_m_behind_a_point_within_3_pixels():
    line_m = torch.tensor([[[[10, 11.5, 0, 11.6, 11.7]]]])
    assert torch.equal(windows.without_outliers(line_m), line_m * torch.tensor([1, 1, 0, 0, 1]))


@given(SEEDS)
def test_the_scaffold_is_exact_on_a_slope_and_stays_within_the_hull(seed):
    slope_m = 5 + ROWS / 3 + COLUMNS / 7
    sparse_m = points(seed, slope_m)
    found_m, known = scaffold.scaffold(sparse_m)[0, 0].numpy(), sparse_m[0, 0].numpy() > 0
    hull = LinearNDInterpolator(np.argwhere(known), slope_m[known], fill_value=0)(ROWS, COLUMNS) > 0
    assert found_m[found_m > 0] == pytest.approx(slope_m[found_m > 0], abs=1e-4)
    assert not found_m[~hull].any() and (found_m[hull] > 0).mean() > 0.9


@given(SEEDS)
def test_among_four_points_the_scaffold_takes_delaunays_diagonal(seed):
    rng, sparse_m = np.random.default_rng(seed), torch.zeros(1, 1, 61, 61)
    corners = 30 + rng.integers(3, 30, (4, 2)) * [(-1, -1), (-1, 1), (1, 1), (1, -1)]
    sparse_m[0, 0, *corners.T] = depths_m = torch.tensor(rng.uniform(2, 80, 4)).float()
    assume(abs(np.linalg.det(np.c_[corners, (corners**2).sum(1), np.ones(4)])) > 0.5)  # Not on one circle
    expected_m = LinearNDInterpolator(corners, depths_m)(30, 30)
    assert scaffold.scaffold(sparse_m)[0, 0, 30, 30].item() == pytest.approx(expected_m, abs=1e-3)


@given(SEEDS)
def test_the_nearest_point_is_the_nearest_within_the_quadrants_measure(seed):
    sparse_m = points(seed)
    depth_m, pixels = (each[0, 0].numpy() for each in scaffold.nearest(sparse_m))
    least = ndimage.distance_transform_edt(sparse_m[0, 0] == 0)
    assert np.isin(depth_m, sparse_m[sparse_m > 0]).all() and np.isclose(pixels, least).mean() > 0.9
    assert (least - 1e-4 <= pixels).all() and (pixels <= 2**0.5 * least + 1e-4).all()


@given(SEEDS)
def test_the_points_of_a_plane_give_its_normal(seed):
    normal = torch.tensor([*np.random.default_rng(seed).uniform(-0.8, 0.8, 2), 1]).float().view(1, 3, 1, 1)
    plane_m = 9 / (normal * camera.rays(INTRINSICS, points(0))).sum(1)[0].numpy()
    sparse_m = points(seed, plane_m, density=0.3)
    found = camera.normals(sparse_m, INTRINSICS)
    cosines = (found * normal / normal.norm()).sum(1, keepdim=True)[found.any(1, keepdim=True)]
    assert cosines.min() > 0.9999 and len(cosines) > 0.95 * sparse_m.count_nonzero()


def test_one_scan_line_gives_no_normal():
    assert not camera.normals(points(0, 10.0 * (ROWS == 12), density=1), INTRINSICS).any()


def test_enough_steps_are_spns_sequential_sweep():
    torch.manual_seed(0)
    initial_m, gates = torch.rand(1, 1, 5, 7), to_weights(torch.randn(1, 3, 5, 7), "abs-sum-star")
    swept, before = torch.zeros(5, 7), torch.zeros(7)
    for column in range(7):
        own = gates[0, :, :, column]
        swept[:, column] = (1 - own.sum(0)) * initial_m[0, 0, :, column] + (own * before.unfold(0, 5, 1)).sum(
            0
        )
        before[1:-1] = swept[:, column]
    torch.testing.assert_close(propagate(initial_m, gates, Ring(WAYS[0]), 7, anchored=True)[0, 0], swept)


@given(st.floats(0.5, 80.5, width=32))
def test_three_coefficients_hold_a_depth_exactly(depth):
    places, values = coefficients(torch.full((1, 1, 1, 1), depth), 80)
    assert (places * values).sum().item() == pytest.approx(depth, abs=1e-4) and values.sum() == pytest.approx(
        1
    )
    assert values.min() >= 0 and places.min() >= 0 and places.max() <= 81


def test_fusenets_neighbours_are_near_in_space_and_not_across_an_edge():
    cloud = Cloud.of(points(0, np.where(COLUMNS < 18, 5.0, 40.0), density=1), INTRINSICS)
    assert cloud.found.all() and not cloud.offsets_m[..., 2].any() and not cloud.offsets_m[:, 0].any()
    assert torch.equal(cloud.neighbours[:, 0], torch.arange(5 * 7))


@pytest.mark.parametrize(("name", "changes"), [("tgv", {"iterations": 2000}), ("sgdu", {})])
def test_a_depth_edge_follows_the_images_edge(name, changes):
    truth_m = np.where(COLUMNS < 15, 10.0, 20.0)
    sparse_m = points(0, truth_m * ((COLUMNS < 13) | (COLUMNS > 22)), density=0.3)
    config = presets.named(name).method.changed(changes)
    image = torch.tensor(255 * (COLUMNS < 15)).byte().expand(1, 3 if name == "sgdu" else 1, -1, -1)
    guided, blind = (
        np.abs(methods.build(config)(sparse_m, each).depth_m[0, 0].numpy() - truth_m).mean()
        for each in (image, 0 * image)
    )
    assert guided < 0.5 * blind
