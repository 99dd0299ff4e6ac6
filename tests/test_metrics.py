import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dcae_core.metrics import fill_holes, mean_scores, score_frame
from dcae_storage import codec
from support import refusal, run

HEADLINE = ("rmse_mm", "mae_mm", "irmse_per_km", "imae_per_km")
holey = arrays(
    np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 0, 0, 3, 7, 20])
)


def slow_fill(depth):
    filled = np.where(depth > 0, depth, -1)
    for row in filled:
        known = [column for column, value in enumerate(row) if value > 0]
        for column in range(len(row)):
            ends = [c for c in known if c <= column][-1:] + [c for c in known if c >= column][:1]
            row[column] = min((row[c] for c in ends), default=-1)
    for column in filled.T:
        if known := [row for row, value in enumerate(column) if value > 0]:
            column[: known[0]], column[known[-1] :] = column[known[0]], column[known[-1]]
    return filled


@given(depth=holey)
def test_filling_equals_a_slow_loop(depth):
    assert np.array_equal(fill_holes(depth), slow_fill(depth))


def test_a_gap_takes_its_nearer_end():
    assert fill_holes(np.array([[10.0, 0, 0, 20]])).tolist() == [[10, 10, 10, 20]]


def test_frames_are_averaged_and_pixels_are_not_pooled():
    truth = np.full((2, 2), 10.0)
    assert mean_scores([score_frame(truth + 1, truth), score_frame(truth + 3, truth)]).rmse_mm == 2000


def test_each_score_on_a_worked_example():
    scores = score_frame(np.array([[12.0, 10, 99]]), np.array([[10.0, 20, 0]]), np.array([[10.0, 0, 5]]))
    assert (scores.rmse_mm, scores.mae_mm) == pytest.approx((1000 * 52**0.5, 6000))
    assert scores.imae_per_km == pytest.approx(1000 * (1 / 60 + 1 / 20) / 2)
    assert (scores.rel, scores.sq_rel, scores.delta1, scores.delta3) == pytest.approx((0.35, 0.145, 0.5, 0.5))
    assert scores.silog == pytest.approx(np.log(2.4) / 2)
    assert (scores.on_input_mae_mm, scores.off_input_mae_mm) == (2000, 10_000)


@given(depths=arrays(np.float64, (2, 4, 5), elements=st.floats(1, 80)), scale=st.floats(0.5, 3))
def test_scores_scale_with_their_units(depths, scale):
    plain, scaled = score_frame(*depths), score_frame(*depths * scale)
    assert plain.rmse_mm >= plain.mae_mm * (1 - 1e-9)
    expected = (plain.rmse_mm * scale, plain.imae_per_km / scale, plain.rel)
    assert (scaled.rmse_mm, scaled.imae_per_km, scaled.rel) == pytest.approx(expected, abs=1e-6)


def test_an_empty_row_between_others_scores_as_minus_one_metre():
    scores = score_frame(np.array([[5.0], [0], [5]]), np.full((3, 1), 5.0))
    assert (scores.mae_mm, scores.delta1, scores.silog) == (2000, pytest.approx(2 / 3), None)


def test_the_identity_is_flagged_and_a_merely_poor_model_is_not():
    truth = np.full((10, 10), 20.0)
    sparse = truth * np.eye(10)
    assert score_frame(sparse, truth, sparse).collapsed
    assert score_frame(np.maximum(sparse, 0.5), truth, sparse).collapsed
    assert not score_frame(truth / 2, truth, sparse).collapsed
    assert not score_frame(np.where(sparse > 0, truth, truth * 1.02), truth, sparse).collapsed


@pytest.fixture
def folders(tmp_path):
    for folder, names in (("truth", {"a": 10, "b": 20}), ("pred", {"a": 11, "b": 23, "0": 99})):
        (tmp_path / folder).mkdir()
        for name, depth_m in names.items():
            codec.write_depth(tmp_path / folder / f"{name}.png", np.full((4, 6), depth_m))
    return ["dcae", "evaluate", "--pred", tmp_path / "pred", "--truth", tmp_path / "truth", "--json"]


def test_files_pair_by_name(folders):
    done = run(*folders)
    assert json.loads(done.stdout)["rmse_mm"] == 2000 and "0.png" in done.stderr


def test_a_missing_or_misshapen_prediction_is_refused(folders, tmp_path):
    codec.write_depth(tmp_path / "pred/b.png", np.ones((3, 6)))
    assert "is 6x3, but its ground truth is 6x4" in refusal(*folders)
    (tmp_path / "pred/b.png").unlink()
    assert "no file for 1 of 2 ground-truth maps: b.png" in refusal(*folders)


def test_the_devkits_scores_on_the_sample(kitti):
    folder = kitti / "depth_selection/val_selection_cropped"
    done = run(
        "dcae",
        "evaluate",
        "--pred",
        folder / "velodyne_raw",
        "--truth",
        folder / "groundtruth_depth",
        "--json",
    )
    scores = json.loads(done.stdout)
    assert [scores[name] for name in HEADLINE] == pytest.approx([3808.88, 1477.13, 15.171, 6.765], rel=1e-3)


def test_ip_basic_scores_as_its_authors_code_on_the_sample(kitti):
    scores = json.loads(run("dcae", "evaluate", "--model", "ip-basic", "--data", kitti, "--json").stdout)
    assert [scores[name] for name in HEADLINE] == pytest.approx([934.48, 227.07, 1.853, 0.919], rel=1e-2)
    assert (scores["frames"], scores["data"]) == (10, "KITTI sample")


def test_kittis_own_folders_serve_as_truth_and_input(streets, tmp_path):
    for truth in streets.glob("val/*/proj_depth/groundtruth/*/*.png"):
        path = tmp_path / truth.parts[-5] / truth.parts[-2] / truth.name
        path.parent.mkdir(parents=True)
        codec.write_depth(path, codec.read_depth_m(truth) + 1)
    done = run(
        "dcae",
        "evaluate",
        "--pred",
        tmp_path,
        "--truth",
        streets / "val",
        "--input",
        streets / "val",
        "--json",
    )
    scores = json.loads(done.stdout)
    assert [scores[name] for name in ("on_input_mae_mm", "off_input_mae_mm", "frames", "synthetic")] == [
        1000,
        1000,
        3,
        True,
    ]


def test_errors_are_told_apart_by_distance_and_near_edges():
    truth_m = np.full((20, 40), 8.0)
    truth_m[:, 20:] = 30
    predicted_m = truth_m.copy()
    predicted_m[:, 16:24] += 2
    scores = score_frame(predicted_m, truth_m)
    assert (scores.near_edge_rmse_mm, scores.off_edge_rmse_mm, scores.rmse_10_20m_mm) == (2000, 0, None)
    assert scores.rmse_5_10m_mm == scores.rmse_20_40m_mm == pytest.approx(2000 * (4 / 20) ** 0.5)


def test_a_road_is_no_edge_however_far_it_runs():
    road_m = np.repeat(721.5 * 1.65 / np.arange(12.0, 200)[:, None], 30, axis=1)
    assert score_frame(road_m + 1, road_m).near_edge_rmse_mm is None
