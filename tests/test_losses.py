import pytest
import torch

from dcae_core.batch import Batch
from dcae_core.losses import depth_errors, photometric_loss, smoothness_loss


def test_the_depth_loss_ignores_missing_points():
    target_m = torch.tensor([[[[10.0, 0, 20]]], [[[0, 0, 0]]]])
    batch, depth_m = Batch(target_m, target_m, None, torch.ones(2, 4)), torch.full_like(target_m, 12)
    losses = [batch.mean_on_target(depth_errors(depth_m, target_m, norm)) for norm in (1, 2, "1+2", "huber")]
    assert losses == [2.5, 17, 19.5, 2.25]


def test_the_photometric_loss_sums_colours_and_weights_each_scale_by_its_inverse():
    image, depth_m, same = torch.full((1, 3, 64, 64), 50), torch.ones(1, 1, 64, 64), torch.eye(3, 4)[None]
    allowed = torch.ones_like(depth_m)
    allowed[..., ::2, ::2] = 0  # No block is free of points, and yet every scale counts.
    loss, share = photometric_loss(depth_m, image, image + 10, same, allowed)
    assert (loss, share) == (pytest.approx(30 * 31 / 32), 0.75)
    assert photometric_loss(depth_m, image, image + 10, 0 * same, allowed) == (0, 0)


def test_smoothness_is_zero_on_a_plane_and_counts_a_spike():
    plane_m = (torch.arange(5.0)[:, None] + 2 * torch.arange(5.0))[None, None]
    assert smoothness_loss(plane_m) == 0
    plane_m[..., 2, 2] += 9
    assert smoothness_loss(plane_m) == pytest.approx(9 * (4 + 4) / 9)
