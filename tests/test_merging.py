"""Targets from merged sweeps, and the fills that dcae-plus chooses among."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from dcae_core import presets
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.merging import merged_m, nearby_poses
from dcae_core.data.source import ALL, Motion
from dcae_core.layers.candidates import DIRECTED_FILLS, ROUND_FILLS, candidates
from dcae_core.layers.stems import to_depth_m
from dcae_core.trainer import initial_method
from dcae_platform.data.dataset import Data
from dcae_storage.errors import DataError
from dcae_storage.frames import Frames
from support import CPU, batch_of, files_of

CONFIG = presets.dcae_plus().with_budget("smoke")
BOTH = {"drop_disagreeing": True, "drop_see_through": True}


def drive(sweeps, to_camera):
    """Each frame knows the poses of the two beside it. `to_camera` takes the world to its camera."""

    def motion(at):
        near = [other for other in (at - 1, at + 1) if 0 <= other < len(sweeps)]
        return Motion({other: (to_camera[other] @ np.linalg.inv(to_camera[at]))[:3] for other in near}, 0)

    return SimpleNamespace(
        sparse_m=lambda at, *_: sweeps[at], intrinsics=lambda _: np.array([100, 100, 20, 10]), motion=motion
    )


def wall(depth_m, rows=slice(None, None, 4)):
    sweep_m = np.zeros((21, 41), np.float32)
    sweep_m[rows, ::2] = depth_m
    return sweep_m


@given(st.integers(0, 999), st.integers(0, 7), st.integers(1, 9))
def test_chained_poses_are_the_direct_ones(seed, index, count):
    rng, to_camera = np.random.default_rng(seed), np.tile(np.eye(4), (8, 1, 1))
    to_camera[:, :3, :3], to_camera[:, :3, 3] = Rotation.random(8, rng).as_matrix(), rng.normal(size=(8, 3))
    found = nearby_poses(drive([None] * 8, to_camera), index, count)
    assert sorted(abs(other - index) for other in found) == sorted(abs(np.arange(8) - index))[1 : count + 1]
    assert all(np.allclose(pose @ to_camera[index], to_camera[other]) for other, pose in found.items())


def test_a_wall_seen_from_nearer_lands_on_the_wall():
    ahead = np.eye(4)
    ahead[2, 3] = -5
    target_m = merged_m(drive([wall(20), wall(15)], [np.eye(4), ahead]), 0, 1, **BOTH)
    assert np.allclose(target_m[target_m > 0], 20) and (target_m > 0).sum() > 1.5 * (wall(20) > 0).sum()


@pytest.mark.parametrize(("theirs_m", "agreeing", "visible"), [(20.5, 1, 1), (10, 0, 1), (40, 0, 0)])
def test_moved_and_hidden_points_are_dropped(theirs_m, agreeing, visible):
    frames = drive([wall(20), wall(theirs_m, slice(1, None, 4))], [np.eye(4)] * 2)
    for test, kept in (("drop_disagreeing", agreeing), ("drop_see_through", visible)):
        target_m = merged_m(frames, 0, 1, **dict.fromkeys(BOTH, False) | {test: True})
        assert target_m[1].any() == kept


def test_merged_real_sweeps_are_denser_than_one_and_nearer_the_ground_truth(kitti):
    data = Data.open(kitti)
    frames, labelled = data.training(CONFIG, build_cache=False), Frames(data.manifest, "train", ["truth"])
    assert frames.name(5) == labelled.name(5)
    truth_m = labelled.truth_m(5, ALL, ALL)
    one, merged = (
        (depth_m - truth_m)[(depth_m > 0) & (truth_m > 0)]
        for depth_m in (frames.sparse_m(5, ALL, ALL), merged_m(frames, 5, 10, **BOTH))
    )
    assert len(merged) > 3 * len(one) and np.mean(merged**2) < np.mean(one**2)


def test_a_short_run_merges_few_frames(streets):
    config = CONFIG.changed({"budget.steps": 16, "budget.crop_height": 88, "budget.crop_width": 304})
    frames = Data.open(streets).training(config, build_cache=False)
    batches = TrainingBatches(frames, config.changed({"data.flip": False}), range(4))
    seen = {sample.numpy().tobytes() for step in range(16) for sample in batches[step].sparse_m}
    assert seen == {frames.sparse_m(at, ALL, ALL).tobytes() for at in (0, 5)}
    assert (
        batches[0].image is None and batches[0].target_m.count_nonzero() > batches[0].sparse_m.count_nonzero()
    )


def test_frames_that_mostly_lack_poses_are_refused(own_streets):
    Data.open(own_streets).training(CONFIG, build_cache=False).probe()
    images = files_of(own_streets, "data")
    for path in images[:4]:
        Image.new("RGB", (304, 88), "grey").save(path)
    with pytest.raises(DataError, match=r"4 gave no pose.* such as dcae"):
        Data.open(own_streets).training(CONFIG, build_cache=False).probe()


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 70), st.floats(0, 1))
def test_every_fill_lies_between_the_nearest_and_the_farthest_point(seed, height, width, density):
    rng = np.random.default_rng(seed)
    points_m = rng.uniform(1, 90, (1, 1, height, width)) * (rng.random((height, width)) < density)
    points_m[0, 0, rng.integers(height), rng.integers(width)] = 7
    fills_m = to_depth_m(candidates(torch.from_numpy(points_m).float(), directed=True).codes)
    assert fills_m.shape == (1, ROUND_FILLS + DIRECTED_FILLS, height, width)
    assert 0.999 * points_m[points_m > 0].min() < fills_m.min() <= fills_m.max() < 1.001 * points_m.max()


def test_the_line_between_scan_lines_is_exact_on_the_road():
    road_m = (1200 / torch.arange(20.0, 56))[:, None].expand(1, 1, 36, 30)
    sparse_m = torch.zeros_like(road_m)
    sparse_m[..., ::7, ::3] = road_m[..., ::7, ::3]
    assert torch.allclose(to_depth_m(candidates(sparse_m, directed=True).codes)[:, -2:-1], road_m, rtol=1e-4)


def test_no_weights_take_the_first_dcae_plus_far_beyond_its_points():
    method, sparse_m = initial_method(presets.dcae_plus_v1(), CPU), batch_of().sparse_m
    with torch.no_grad():
        method.head.weight *= 1e4
        depth_m = method(sparse_m).depth_m
    assert 0.86 * sparse_m[sparse_m > 0].min() < depth_m.min() and depth_m.max() < 1.17 * sparse_m.max()
