"""Scoring without labels, and the frames that a search holds out."""

import shutil

import numpy as np
import pytest

from dcae_core import presets
from dcae_core.data.source import ALL
from dcae_core.metrics import score_frame
from dcae_platform import model
from dcae_platform.data.dataset import Data
from dcae_storage.errors import DataError
from dcae_storage.frames import Frames
from support import SAMPLE, files_of

CONFIG = presets.dcae()


def drives_of(frames):
    return {frames.name(at).partition("/")[0] for at in range(len(frames))}


def test_clips_of_a_parked_car_are_not_held_out(own_streets):
    first = min((own_streets / "train").iterdir())
    parked = shutil.copytree(first, first.with_name(first.name.replace("0001", "0099")))
    shutil.rmtree(parked / "proj_depth/groundtruth")
    one, two, three = sorted(parked.rglob("*.png"))
    shutil.copy(one, two)
    three.unlink()
    held_out = drives_of(Data.open(own_streets).for_selection("points").validation(CONFIG, build_cache=False))
    assert len(held_out) == 1 and parked.name not in held_out


def test_a_search_may_select_on_the_labels_of_training_frames(own_streets):
    unlabelled, labelled = sorted((own_streets / "train").iterdir())
    shutil.rmtree(unlabelled / "proj_depth/groundtruth")
    data = Data.open(own_streets).for_selection("truth")
    frames = data.validation(CONFIG, build_cache=False)
    assert drives_of(frames) == {labelled.name} and "ground truth of 3 other frames" in str(
        data.label(CONFIG)
    )
    assert drives_of(data.training(CONFIG, build_cache=False)) == {unlabelled.name}
    assert (
        frames.truth_m(0, ALL, ALL) == Frames(data.manifest, "train", ["truth"]).truth_m(0, ALL, ALL)
    ).all()
    shutil.rmtree(labelled / "proj_depth/groundtruth")
    with pytest.raises(DataError, match="has ground truth to select on"):
        Data.open(own_streets).for_selection("truth")


def test_frames_without_images_fall_back_on_held_out_points(own_streets):
    for path in files_of(own_streets, "data"):
        path.unlink()
    data = Data.open(own_streets)
    assert data.for_selection().split == "held_out_points"
    with pytest.raises(DataError, match="--score-on points"):
        data.for_selection("merged")


def test_merged_scans_score_a_real_sequence_and_reach_the_workers(kitti, tmp_path, monkeypatch):
    monkeypatch.setenv("DCAE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("dcae_platform.data.merged_truth.MOST_FRAMES", 2)
    assert Data.open(SAMPLE.parent / "folder").split == "held_out_points_of_val"  # Of different scenes
    data = Data.open(kitti).for_selection()
    assert data.split == "merged_scans"
    data.merged.write_bytes(data.merged.read_bytes()[:-100])
    stored = Data.open(kitti).for_selection().stored(tmp_path / "out")
    shutil.rmtree(tmp_path / "cache")
    frames = stored.open().validation(CONFIG.changed({"budget.validation_frames": 2}), build_cache=False)
    sparse_m, truth_m = frames.sparse_m(1, ALL, ALL), frames.truth_m(1, ALL, ALL)
    assert np.count_nonzero(truth_m) > 2 * np.count_nonzero(sparse_m) and not (truth_m * sparse_m).any()
    assert score_frame(model.load("ip-basic")(sparse_m), truth_m).mae_mm < 500
