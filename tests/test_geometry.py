import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dcae_core import presets
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.crops import Crop, camera_matrix
from dcae_core.layers.warp import warp

KITTI = np.array([721.5377, 721.5377, 609.5593, 172.854])
UNGUIDED = presets.dcae_paper().changed({"method.guidance.weight": 0})
CROPS = st.builds(
    Crop,
    st.integers(40, 250),
    st.integers(40, 900),
    st.just(64),
    st.just(192),
    st.booleans(),
    st.just(1) | st.floats(1, 2),
    st.just(0) | st.floats(-10, 10),
)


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


def slopes(intrinsics, height, width):
    fx, fy, cx, cy = intrinsics
    rows, columns = np.indices((height, width))
    return 1 + np.abs(columns - cx) / fx + 2 * np.abs(rows - cy) / fy


def test_the_bottom_crop_moves_the_principal_point():
    assert Crop(375 - 352, 13, 352, 1216).intrinsics(KITTI)[2:] == pytest.approx([596.5593, 149.854])


@given(step=st.integers(0, 10_000))
def test_a_training_crop_carries_its_own_camera(step):
    batch = TrainingBatches(Directions(), UNGUIDED, [0])[step]
    expected = slopes(batch.intrinsics[0].numpy(), 64, 192)
    assert np.abs(batch.sparse_m[0, 0].numpy() - expected).max() < 0.01 / KITTI[0]


def cut(crop, values):
    return crop.cut(lambda rows, columns: values[rows, columns], values.shape[:2])


def pixels_of_frame():
    return np.indices((375, 1242), np.float32)[::-1].transpose(1, 2, 0).copy()


@given(crop=CROPS)
def test_a_point_reprojects_after_crop_flip_turn_and_resize(crop):
    x, y, _ = np.linalg.solve(camera_matrix(KITTI), [*cut(crop, pixels_of_frame())[20, 70], 1])
    cos, sin = np.cos(np.radians(crop.angle_deg)), np.sin(np.radians(crop.angle_deg))
    seen = [(cos * x + sin * y) * (-1 if crop.flip else 1), cos * y - sin * x, 1]
    within = 0.01 + 2**0.5 * crop.scale / 32 * (crop.scale > 1 or crop.angle_deg != 0)  # OpenCV's step
    assert (camera_matrix(crop.intrinsics(KITTI)) @ seen)[:2] == pytest.approx((70, 20), abs=within)


@given(crop=CROPS)
def test_a_turned_depth_map_holds_only_values_that_were_measured(crop):
    sparse_m = np.random.default_rng(0).choice(np.float32([0, 5, 50]), (375, 1242))
    assert set(np.unique(cut(crop, sparse_m))) == {0, 5, 50}


@given(crop=CROPS, stride=st.sampled_from([1, 2, 8]))
def test_a_crop_warps_to_where_its_points_are_in_the_other_frame(crop, stride):
    pose = np.column_stack([cv2.Rodrigues(np.array([0.004, -0.01, 0.002]))[0], (0.1, 0, 0.8)])
    source = np.linalg.solve(crop.matrix, [8 * stride + (stride - 1) / 2, 2 * stride + (stride - 1) / 2, 1])
    expected = camera_matrix(KITTI) @ pose @ [*(20 * np.linalg.solve(camera_matrix(KITTI), source)), 1]

    window = Crop(3, 5, 360, 1232)
    other = F.avg_pool2d(torch.tensor(cut(window, pixels_of_frame())).permute(2, 0, 1)[None], stride)
    depth_m = torch.full((1, 1, 64 // stride, 192 // stride), 20 / crop.scale)
    warped, inside = warp(
        other, depth_m, torch.tensor(crop.projection(KITTI, pose, window)).float()[None], stride
    )
    assert inside[0, 0, 2, 8] and warped[0, :, 2, 8] == pytest.approx(expected[:2] / expected[2], abs=0.01)


def test_an_identity_pose_reproduces_the_image():
    generator, whole = torch.Generator().manual_seed(0), Crop(0, 0, 40, 1216)
    image, depth_m = torch.rand(1, 3, 40, 1216, generator=generator), torch.full((1, 1, 40, 1216), 9.0)
    warped, inside = warp(
        image, depth_m, torch.tensor(whole.projection(KITTI, np.eye(3, 4), whole)).float()[None]
    )
    assert inside.all() and (warped - image).abs().max() < 1e-3
