"""No frame that a model has seen is scored, and the user's own split holds."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcae_core import presets
from dcae_core.errors import UsageError
from dcae_platform import model
from dcae_platform.data.dataset import Data
from dcae_platform.inference.score_model import score_model
from dcae_storage import codec, names
from dcae_storage.errors import DataError
from dcae_storage.index import open_data
from rigs import dcae, dense, own_folders, photo, put, thinned

pytestmark = pytest.mark.usefixtures(own_folders.__name__)


def frames_at(root, paths):
    for seed, path in enumerate(paths):
        put(root / f"{path}.png", thinned(seed))
    return root


def split_of(root):
    return {row["sparse"][:-4]: row["split"] for row in open_data(root).table.to_pylist()}


def trained_on(root):
    """With the notes that a training leaves."""
    return replace(model.load("nearest"), notes=Data.open(root).notes(presets.dcae()))


@pytest.mark.parametrize(
    "pattern", ["{split}/sparse/{at}", "sparse/{split}/{at}", "{split}/scene/lidar/{at}"]
)
@pytest.mark.parametrize("held_out", ["val", "Validation", "test"])
def test_the_users_folders_are_the_split(pattern, held_out, tmp_path):
    counts = {"train": 3, held_out: 9}
    paths = [pattern.format(split=split, at=at) for split, count in counts.items() for at in range(count)]
    data = Data.open(frames_at(tmp_path / "own", paths))
    assert sorted(data.manifest.rows("train")["sparse"].to_pylist()) == [f"{path}.png" for path in paths[:3]]
    assert len(data.validation(presets.dcae(), build_cache=False)) == 9


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"val.txt": "1\r\n3.png\r\n"}, "tvtvt"),
        ({"splits/train.txt": "\ufeffsparse\\0.png\n/data/own/sparse/1.png 7"}, "ttvvv"),
        ({"ImageSets/train.txt": "0\n1", "ImageSets/val.txt": "# mine\n2\n9", "test.txt": "3"}, "ttveu"),
    ],
)
def test_lists_of_names_are_the_split(lists, expected, tmp_path):
    root = frames_at(tmp_path / "own", [f"sparse/{at}" for at in range(5)])
    for name, text in lists.items():
        put(root / name, text)
    splits = {"t": "train", "v": "val", "e": "test", "u": "unlisted"}
    assert split_of(root) == {f"sparse/{at}": splits[letter] for at, letter in enumerate(expected)}


def test_a_list_may_name_a_scene_but_no_frame_twice_and_not_nothing(tmp_path):
    root = frames_at(tmp_path / "own", [f"sparse/scene{scene}/{at}" for scene in (1, 2) for at in range(2)])
    put(root / "val.txt", "scene1")
    assert [path for path, split in split_of(root).items() if split == "val"] == [
        "sparse/scene1/0",
        "sparse/scene1/1",
    ]
    for text, cause in (("scene1/0", "overlap"), ("nothing", "names no frame")):
        put(root / "train.txt", text)
        with pytest.raises(DataError, match=cause):
            open_data(root)


@pytest.mark.parametrize(
    "pattern",
    ["sparse/{camera}/{at}", "{camera}/sparse/{at}", "sparse/{camera}_{at}", "sparse/{at}_{camera}"],
)
def test_what_two_cameras_saw_at_one_moment_is_in_one_split(pattern, tmp_path):
    unknown = [("zed", "basler")] if "{camera}/" in pattern else []
    for cameras in [("left", "right"), ("cam0", "cam1"), *unknown]:
        twins = [[pattern.format(camera=camera, at=at) for camera in cameras] for at in range(13)]
        split = split_of(frames_at(tmp_path / cameras[0] / "own", np.ravel(twins)))
        assert {(split[one], split[other]) for one, other in twins} == {("train", "train"), ("val", "val")}


def test_a_search_holds_out_both_cameras_of_the_users_training_frames(tmp_path):
    paths = [
        f"{split}/sparse/{side}/{at}"
        for split in ("train", "val")
        for side in ("left", "right")
        for at in range(10)
    ]
    frames = (
        Data.open(frames_at(tmp_path / "own", paths))
        .for_selection()
        .validation(presets.dcae(), build_cache=False)
    )
    assert [frames.name(at) for at in range(len(frames))] == [
        f"train/sparse/{side}/9.png" for side in ("left", "right")
    ]


def test_a_map_beside_a_sparse_one_of_its_frame_is_no_input(tmp_path):
    root = frames_at(tmp_path / "own", ["1/sparse", "1/depth", "2_lidar", "2_dense", "3", "4_mask"])
    assert set(split_of(root)) == {"1/sparse", "2_lidar", "3"}
    assert "1/depth.png, 2_dense.png, 4_mask.png" in dcae("data", "check", root).stderr


@given(st.sets(st.integers(0, 999), min_size=2, max_size=20), st.sampled_from(["seq", "2024-05-", "drive_"]))
def test_sequences_with_the_same_numbers_are_not_taken_for_cameras(numbers, word):
    paths = [f"{word}{scene}/{number:03d}" for scene in range(2) for number in numbers]
    assert names.moments(paths) == [(path, "") for path in paths]


@pytest.mark.parametrize("labelled", [[0], [9], [0, 1, 2, 3, 5, 7, 8, 9], [1, 2]])
def test_the_split_scores_the_ground_truth_that_there_is(labelled, tmp_path):
    root = frames_at(tmp_path / "own", [f"sparse/{at}" for at in range(10)])
    for at in labelled:
        put(root / f"truth/{at}.png", dense(at))
    label = Data.open(root).label(presets.dcae())
    assert (label.split, label.scored_frames, label.train_frames) == ("val", min(len(labelled), 2), 8)
    assert len(score_model(model.load("nearest"), root, "all")[0]) == len(labelled)


@pytest.mark.parametrize("out", ["dense", "sparse/out", "."])
def test_predictions_below_the_data_are_no_frames(out, tmp_path):
    for at in range(3):
        put(tmp_path / "own" / ("sparse" if "sparse" in out else "") / f"{at}.npy", 10 * thinned(at))
    put(tmp_path / "own/intrinsics.txt", "50 0 32 0 50 24 0 0 1")
    dcae("data", "index", root := tmp_path / "own", "--invalid", 0)
    before = open_data(root).digest
    for _ in range(2):
        done = dcae("predict", "--model", "fill", "--input", root, "--out", root / out, "--ply", "--preview")
        assert "3 of 3" in done.stdout and open_data(root).digest == before


@pytest.mark.parametrize(
    "paths",
    [
        ("{}/sparse_depth.png", "{}/gt_depth.png", "{}/rgb.png"),
        ("{}_sparse.png", "{}_gt.png", "{}_rgb.png"),
        ("sparse_depth/{}.png", "ground_truth/{}.png", "color/{}.png"),
        ("lidar/depth_{}.png", "gt/gt_{}.png", "images/img_{}.png"),
    ],
)
def test_ground_truth_masks_and_images_are_told_from_inputs_by_their_names(paths, tmp_path):
    for at in range(2):
        for path, content in zip(paths, (thinned(at), dense(at), photo(at)), strict=True):
            put(tmp_path / "own" / path.format(at), content)
        put(tmp_path / f"own/validity_map/{at}.png", np.sign(thinned(at)))
    rows = open_data(tmp_path / "own").table.select(["sparse", "truth", "image"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        tuple(path.format(at) for path in paths) for at in range(2)
    ]


@pytest.mark.parametrize("change", ["none", "renamed", "saved again"])
def test_trained_frames_are_known_by_their_content(change, tmp_path):
    root = frames_at(tmp_path / "own", [f"sparse/{at:03d}" for at in range(100)])
    trained, unseen = trained_on(root), [path for path, split in split_of(root).items() if split == "val"]
    assert len(score_model(trained, root, None)[0]) == 20
    for at, path in enumerate(sorted(root.glob("sparse/*"))):
        if at < 13:
            path.unlink()
        elif change == "renamed":
            path.rename(path.with_stem(f"frame-{999 - at}"))
        elif change == "saved again":
            put(path.with_suffix(".npy"), codec.read_depth_m(path))
            path.unlink()
    with pytest.raises(UsageError, match=r"overlap.*--split all"):
        score_model(trained, root, None)
    assert len(score_model(trained, root, "all")[0]) == len(unseen) == 20


def test_all_leaves_out_the_drives_that_were_trained_on_and_refuses_if_nothing_is_left(own_streets, tmp_path):
    trained = trained_on(own_streets)
    assert len(score_model(trained, own_streets, "all")[0]) == 3
    assert len(score_model(model.load("nearest"), own_streets, "all")[0]) == 9
    for at, path in enumerate(own_streets.glob("train/*/*/velodyne_raw/*/*.png")):
        put(tmp_path / f"copies/{at}.png", path.read_bytes())
    with pytest.raises(UsageError, match="every frame"):
        score_model(trained, tmp_path / "copies", "all")


def test_a_model_is_not_scored_on_its_own_data_at_another_scale(tmp_path):
    root = frames_at(tmp_path / "own", [f"sparse/{at}" for at in range(3)])
    copy = shutil.copytree(root, tmp_path / "copy")
    dcae("data", "index", root, "--depth-scale", 1000)
    with pytest.raises(UsageError, match="--depth-scale 1000"):
        score_model(trained_on(root), copy, None)


def test_a_checkpoint_that_names_only_its_blocks_is_scored_on_unchanged_data_alone(tmp_path):
    root = frames_at(tmp_path / "own", [f"sparse/{at:03d}" for at in range(100)])
    del (trained := trained_on(root)).notes["trained"]
    assert len(score_model(trained, root, None)[0]) == len(score_model(trained, root, "all")[0]) == 20
    for path in sorted(root.glob("sparse/*"))[:13]:
        path.unlink()
    with pytest.raises(UsageError, match="has changed"):
        score_model(trained, root, None)


def test_a_model_that_records_no_training_data_is_scored_on_every_frame(tmp_path):
    imported = replace(model.load("nearest"), notes={"imported": "NConv"})
    assert len(score_model(imported, frames_at(tmp_path / "own", ["0", "1", "2"]), "all")[0]) == 3


def test_a_checkpoint_spends_8_bytes_on_a_frame(tmp_path):
    data = Data.open(frames_at(tmp_path / "own", [f"sparse/{at}" for at in range(10)]))
    assert len(data.notes(presets.dcae())["trained"]["files"]) == 8 * 8
