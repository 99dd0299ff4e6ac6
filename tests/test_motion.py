"""Neighbours, poses, and the photometric loss that rests on them."""

import itertools
import shutil
from unittest import mock

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dcae_core import presets
from dcae_core.data import poses
from dcae_core.data.batches import TrainingBatches
from dcae_core.layers.fill import pyramid_fill
from dcae_core.losses import photometric_loss
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_storage import codec
from dcae_storage.clips import Clip
from dcae_storage.errors import DataError
from dcae_storage.layouts import read_calibration
from dcae_storage.work import SILENT
from rigs import line, put
from support import CPU, files_of

CONFIG = presets.named("s2d-self-small").with_budget("smoke")


def posed(root):
    return Data.open(root).training(CONFIG, build_cache=False)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (range(9), [1, 2, 3, 5, 6, 7]),
        ([0, 2, 4, 6, 8], [2, 6]),
        ([0, 6, 12, 18, 24], [6, 18]),
        ([0, 1, 20, 21, 24], [21]),
        ([5], []),
    ],
)
def test_the_neighbours_of_the_middle_frame(numbers, expected):
    clip = Clip(0, np.array(numbers), "")
    assert clip.numbers[clip.neighbours(len(numbers) // 2)].tolist() == expected


@given(st.sets(st.integers(0, 60), min_size=1))
def test_neighbours_are_other_frames_that_are_near_and_include_all_within_three(numbers):
    clip = Clip(0, np.array(sorted(numbers)), "")
    for at, number in enumerate(clip.numbers):
        found = set(clip.numbers[clip.neighbours(at)])
        assert {n for n in numbers if 0 < abs(n - number) <= 3} <= found
        assert all(0 < abs(n - number) <= 10 for n in found)


def test_poses_agree_with_the_odometry_of_a_real_drive(kitti):
    root = kitti.with_name("sequence")
    camera = np.array(read_calibration(root / "intrinsics.txt").intrinsics)
    to_world = [np.vstack([row.reshape(3, 4), (0, 0, 0, 1)]) for row in np.loadtxt(root / "poses.txt")]
    features = [
        poses.find_features(
            codec.read_image(image, "RGB"), codec.read_depth_m(root / f"sparse/{image.stem}.png")
        )
        for image in sorted(root.glob("image/*"))
    ]
    errors = []
    for here, there in itertools.permutations(range(12), 2):
        if abs(here - there) <= 3:
            found = poses.relative_pose(features[here], features[there], camera)
            true = np.linalg.solve(to_world[there], to_world[here])[:3]
            turn = cv2.Rodrigues(found[:, :3] @ true[:, :3].T)[0]
            errors.append(
                [np.linalg.norm(found[:, 3] - true[:, 3]) / np.linalg.norm(true[:, 3]), np.linalg.norm(turn)]
            )
    translation, rotation = np.median(errors, axis=0)
    assert translation < 0.05 and np.degrees(rotation) < 0.2


@pytest.fixture(scope="module")
def real_frames(kitti):
    """They keep the poses that they have estimated."""
    return Data.open(kitti).training(CONFIG.changed({"data.target": "truth"}), build_cache=False)


@pytest.mark.parametrize(
    "changes", [{}, {"data.rotation_deg": 5, "data.zoom": 1.5, "data.colour_jitter": 0.4}]
)
def test_true_depth_has_a_lower_photometric_loss_than_scaled_depth(real_frames, changes):
    config = CONFIG.changed({"data.target": "truth", "budget.batch_size": 4} | changes)
    batch = TrainingBatches(real_frames, config, range(4))[0]
    seen, depth_m = batch.photometric, pyramid_fill(batch.target_m)
    (near, _), (true, share), (far, _) = (
        photometric_loss(scale * depth_m, batch.image, seen.image, seen.projection, batch.target_m > 0)
        for scale in (0.7, 1, 1.4)
    )
    assert true < 0.8 * min(near, far) and share > 0.5 * (batch.target_m > 0).float().mean()


def test_poses_are_stored_once_and_equal_those_found_on_demand(own_streets, tmp_path, monkeypatch):
    on_demand = posed(own_streets).motion(1).poses
    assert list(on_demand) == [0, 2] and on_demand[2][:, 3] == pytest.approx((0, 0, -1.2), abs=0.15)
    posed(own_streets).store(SILENT)
    stored = sorted(tmp_path.glob("cache/poses/*"))
    assert [pq.read_table(path).num_rows for path in stored] == [6, 6]

    stored[0].write_text("damaged")
    posed(own_streets).store(SILENT)
    monkeypatch.delattr(poses, "find_features")
    frames = posed(own_streets)
    assert np.array_equal(frames.motion(1).poses[2], on_demand[2]) and list(frames.motion(4).poses) == [3, 5]


def test_a_walk_along_a_clip_finds_each_frames_features_once(own_streets):
    frames = posed(own_streets)
    with mock.patch.object(poses, "find_features", wraps=poses.find_features) as finding:
        assert all(frames.motion(index).poses for index in range(len(frames)))
    assert finding.call_count == len(frames)


def test_still_and_featureless_frames_are_counted_and_train_on_their_other_terms(own_streets):
    images = files_of(own_streets, "data")
    for path in images[:3]:
        Image.new("RGB", (304, 88), "grey").save(path)
    frames = posed(own_streets)
    assert (frames.motion(0).poses, frames.motion(0).failure_share) == ({}, 1)
    trainer = Trainer(
        CONFIG.changed({"budget.batch_size": 6, "budget.validations": 0}), frames, None, Workers(CPU)
    )
    next(trainer.run())
    curve = {point.name: point.value for point in trainer.curve}
    assert 0.5 <= curve["photometric/pose_failures"] < 1 and 0.1 < curve["photometric/valid_share"] < 0.5
    assert all(curve[f"loss/{term}"] > 0 for term in ("depth", "smoothness", "photometric"))

    for path in images[4:6]:
        shutil.copy(images[3], path)
    with pytest.raises(DataError, match="3 gave no pose, 3 stand still"):
        posed(own_streets).store(SILENT)


@pytest.mark.parametrize("damage", ["a shift", "a lost row", "a rotation, in a file without a digest"])
def test_damaged_poses_are_named_and_found_again(own_streets, tmp_path, damage):
    posed(own_streets).store(SILENT)
    expected = posed(own_streets).motion(0).poses[1]
    for path in tmp_path.glob("cache/poses/*"):
        rows, schema = pq.read_table(path).to_pylist(), pq.read_schema(path)
        rows[0]["pose"][11 if "shift" in damage else 0] = 0
        if "without" in damage:
            schema = schema.with_metadata({"dcae": '{"format": "poses", "version": 1}'})
        pq.write_table(pa.Table.from_pylist(rows[1:] if "lost" in damage else rows, schema), path)
    with pytest.warns(UserWarning, match="damaged"):
        assert np.array_equal(posed(own_streets).motion(0).poses[1], expected)


def test_poses_that_were_stored_without_a_digest_are_used(own_streets, tmp_path, monkeypatch):
    posed(own_streets).store(SILENT)
    for path in tmp_path.glob("cache/poses/*"):
        header = {"dcae": '{"format": "poses", "version": 1}'}
        pq.write_table(pq.read_table(path).replace_schema_metadata(header), path)
    monkeypatch.delattr(poses, "find_features")
    assert list(posed(own_streets).motion(1).poses) == [0, 2]


def test_supplied_poses_replace_estimated_ones_unless_the_images_contradict_them(own_streets, tmp_path):
    root = tmp_path / "own"
    for role, folder in (("velodyne_raw", "sparse"), ("data", "image")):
        for at, path in enumerate(files_of(own_streets, role)[:4]):
            put(root / ("train" if at < 3 else "val") / folder / f"{at}.png", path.read_bytes())
    shutil.copy(next(own_streets.rglob("calib_cam_to_cam.txt")), root / "calib.txt")
    without = Data.open(root).label(CONFIG)

    def supply(step):
        rows = (np.column_stack([np.eye(3), np.multiply(step, at)]) for at in range(3))
        put(root / "train/poses.txt", "\n".join(map(line, rows)))
        return posed(root)

    (frames := supply((0, 0, 1.25))).store(SILENT)
    assert frames.motion(0).poses[2][:, 3].tolist() == [0, 0, -2.5] and not list(
        tmp_path.glob("cache/poses/*")
    )
    label = Data.open(root).label(CONFIG)
    assert label.digest == without.digest and label.poses and not without.poses
    for step in ((0, 0, -1.2), (1.2, 0, 0)):  # From the world to the camera; in a LiDAR's axes
        with pytest.raises(DataError, match="another way"):
            supply(step).probe()
