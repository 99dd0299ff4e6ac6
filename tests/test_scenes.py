import numpy as np
import pytest
import torch

from dcae_core.data.crops import Crop
from dcae_core.layers.warp import warp
from dcae_storage.scenes.sensors import Camera, photograph, scan
from dcae_storage.scenes.street import GROUND_Y, build_street

CAMERA = Camera.like_kitti(1)
START = np.zeros(3, np.float32)


@pytest.fixture(scope="module")
def scene():
    street = build_street(np.random.default_rng(3))
    return street, *photograph(street, CAMERA, START)


def test_the_road_lies_where_geometry_puts_it(scene):
    assert scene[2][340, 600] == pytest.approx(CAMERA.focal * GROUND_Y / (340 - CAMERA.cy), rel=1e-3)


def test_the_lidar_is_sparse_accurate_and_sees_through_edges(scene):
    street, _, truth_m = scene
    sparse_m = scan(street, CAMERA, START, np.random.default_rng(0))
    both = (sparse_m > 0) & (truth_m > 0)
    ratio = sparse_m[both] / truth_m[both]
    assert 0.03 < (sparse_m > 0).mean() < 0.06 and not sparse_m[:100].any()
    assert np.median(np.abs(ratio - 1)) < 0.005
    assert (ratio > 1.2).mean() > max(0.003, 3 * (ratio < 1 / 1.2).mean())


def test_consecutive_frames_agree_under_the_true_motion(scene):
    street, image, depth_m = scene
    later, _ = photograph(street, CAMERA, np.array([0, 0, 1.2], np.float32))
    here, there = (torch.tensor(pixels).permute(2, 0, 1)[None].float() for pixels in (image, later))
    intrinsics, whole = (
        np.array([CAMERA.focal, CAMERA.focal, CAMERA.cx, CAMERA.cy]),
        Crop(0, 0, *depth_m.shape),
    )
    pose = np.column_stack([np.eye(3), (0, 0, -1.2)])
    projection = torch.tensor(whole.projection(intrinsics, pose, whole)).float()[None]

    def error(scale):
        warped, _ = warp(there, torch.tensor(depth_m)[None, None] * scale, projection)
        return (warped - here)[..., 130:280, 200:1000].abs().mean()

    assert error(1) < 0.5 * error(1.5)
