import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dcae_core import presets
from dcae_core.data import geometry
from dcae_core.data.batches import TrainingBatches
from dcae_core.layers.warp import warp

KITTI = np.array([721.5377, 721.5377, 609.5593, 172.854])


class Directions:
    """One frame whose depth encodes the direction of each pixel's ray, so a wrong camera shows."""

    def __len__(self):
        return 1

    def size(self, index):
        return 375, 1242

    def intrinsics(self, index):
        return KITTI

    def sparse_m(self, index, rows, columns):
        return slopes(KITTI, 375, 1242)[rows, columns]

    def image(self, index, rows, columns):
        return None


def slopes(intrinsics, height, width):
    fx, fy, cx, cy = intrinsics
    rows, columns = np.indices((height, width))
    return 1 + np.abs(columns - cx) / fx + 2 * np.abs(rows - cy) / fy


def test_the_bottom_crop_moves_the_principal_point():
    assert geometry.cropped(KITTI, top=375 - 352, left=13)[2:] == pytest.approx([596.5593, 149.854])


@given(step=st.integers(0, 10_000))
def test_a_training_crop_carries_its_own_camera(step):
    batch = TrainingBatches(Directions(), presets.dcae_paper(), [0])[step]
    expected = slopes(batch.intrinsics[0].numpy(), 64, 192)
    assert np.abs(batch.sparse_m[0, 0].numpy() - expected).max() < 0.01 / KITTI[0]


@given(
    top=st.integers(0, 23), left=st.integers(0, 26), width=st.integers(150, 2000), height=st.integers(60, 600)
)
def test_a_point_reprojects_after_crop_flip_and_resize(top, left, width, height):
    rows, columns = np.indices((375, 1242))
    rays = np.stack([(columns - KITTI[2]) / KITTI[0], (rows - KITTI[3]) / KITTI[1]])
    rays = torch.tensor(rays[None, :, top : top + 352, left : left + 1216]).flip(3)
    x, y = F.interpolate(rays, (height, width), mode="bilinear")[0, :, 20, 70].tolist()
    camera = geometry.flipped(geometry.cropped(KITTI, top, left), 1216)
    fx, fy, cx, cy = geometry.resized(camera, width / 1216, height / 352)
    assert (fx * -x + cx, fy * y + cy) == pytest.approx((70, 20), abs=0.01)


def test_an_identity_pose_reproduces_the_image():
    generator = torch.Generator().manual_seed(0)
    image, depth_m = torch.rand(1, 3, 40, 1216, generator=generator), torch.full((1, 1, 40, 1216), 9.0)
    warped = warp(image, depth_m, torch.tensor(KITTI).float()[None], torch.eye(3, 4)[None])
    assert (warped - image).abs().max() < 1e-3
