"""Scans, their calibrations, and folders that have neither labels nor splits."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dcae_core import presets
from dcae_core.data.source import ALL
from dcae_core.errors import UsageError
from dcae_platform import model
from dcae_platform.data import Data
from dcae_platform.scoring.model import score_model
from dcae_storage import calibration, codec, index, scans
from dcae_storage.errors import DataError
from support import SWEEP, files_of, rows_of, run

CAMERA = np.array([[50, 0, 32, 4], [0, 50, 24, 0], [0, 0, 1, 0]], float)
TURN, SHIFT = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]], float), np.array([0, -0.1, -0.3])
RECTIFY = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
POSE = np.column_stack([TURN, SHIFT])
PROJECTION = CAMERA @ np.vstack([RECTIFY @ POSE, (0, 0, 0, 1)])
CALIBRATIONS = {
    "object": {"calib.txt": {"P2": CAMERA, "R0_rect": RECTIFY, "Tr_velo_to_cam": POSE}},
    "odometry": {"calib.txt": {"P0": 0 * CAMERA, "P2": CAMERA, "Tr": RECTIFY @ POSE}},
    "raw": {
        "calib_cam_to_cam.txt": {
            "R_rect_00": RECTIFY,
            "R_rect_02": TURN,
            "P_rect_02": CAMERA,
            "S_rect_02": (64, 48),
        },
        "calib_velo_to_cam.txt": {"R": TURN, "T": SHIFT},
    },
}


def calibrate(folder, kind):
    for name, entries in CALIBRATIONS[kind].items():
        lines = [f"{key}: {' '.join(map(str, np.ravel(values)))}" for key, values in entries.items()]
        (folder / name).write_text("\n".join(["calib_time: 15-Mar-2012 11:37:16", *lines]))
    return [folder / name for name in CALIBRATIONS[kind]]


def scan_of(pixels):
    """The scanner's points for rows of (column, row, depth)."""
    seen = np.array([(u * z, v * z, z) for u, v, z in pixels]) - PROJECTION[:, 3]
    return np.pad(np.linalg.solve(PROJECTION[:, :3], seen.T).T, ((0, 0), (0, 1))).astype("<f4").tobytes()


@pytest.mark.parametrize("kind", CALIBRATIONS)
def test_each_of_kittis_calibrations_gives_the_same_projection(kind, tmp_path):
    for path in calibrate(tmp_path, kind):
        projection, size = calibration.read_projection(path)
        assert projection == pytest.approx(PROJECTION.flatten()) and size == (
            (48, 64) if kind == "raw" else None
        )
        assert calibration.read_intrinsics(path) == (50, 50, 32, 24)
    path.write_text("\n".join(path.read_text().splitlines()[:-1]))
    with pytest.raises(DataError, match="needs one line"):
        calibration.read_projection(path)


@given(st.lists(st.tuples(st.integers(-2, 8), st.integers(-2, 6), st.integers(-20, 80)), min_size=1))
def test_the_nearest_point_ahead_wins_its_pixel(pixels):
    expected_m = np.zeros((5, 7))
    for u, v, z in sorted(pixels, key=lambda pixel: -pixel[2]):
        if z > 0 and 0 <= u < 7 and 0 <= v < 5:
            expected_m[v, u] = z
    content = scan_of(pixels) + np.full(4, np.nan, "<f4").tobytes()
    view = scans.View(tuple(PROJECTION.flatten()), 5, 7)
    assert np.allclose(scans.project(Path("a.bin"), content, view), expected_m, atol=1e-4)


@pytest.mark.parametrize("content", [b"", bytes(20), np.random.default_rng(0).random((50, 4)).tobytes()])
def test_other_bytes_are_no_scan(content):
    with pytest.raises(DataError, match="float32"):
        scans.project(Path("a.bin"), content, scans.View(tuple(PROJECTION.flatten()), 5, 7))


def test_a_raw_drive_with_only_scans_is_a_data_set_whose_digest_follows_its_calibration(tmp_path):
    (folder := tmp_path / "2011_09_26/2011_09_26_drive_0001_sync/velodyne_points/data").mkdir(parents=True)
    _, scanner = calibrate(tmp_path / "2011_09_26", "raw")
    for number in range(5):
        (folder / f"{number:010d}.bin").write_bytes(scan_of([(u, 30, 10 + number) for u in range(64)]))
    config = presets.dcae().changed({"method.guidance.weight": 0})
    for root in (tmp_path, folder.parents[1]):
        data = Data.open(root)
        data.require(config)
        for cached in (False, True):
            frames = data.training(config, build_cache=cached)
            number = int(Path(frames.name(0)).stem)
            assert len(frames) == 4 and frames.sparse_m(0, ALL, ALL)[30].tolist() == [10 + number] * 64
    with pytest.raises(DataError, match="weight=0"):
        data.require(presets.dcae())
    scanner.write_text(scanner.read_text().replace("-0.3", "0.7"))
    moved = Data.open(root)
    assert moved.manifest.digest != data.manifest.digest
    assert moved.training(config, build_cache=True).sparse_m(0, ALL, ALL).max() == 11 + number


@pytest.fixture(scope="module")
def folder(streets, tmp_path_factory):
    """Of mixed sizes and file types."""
    root = tmp_path_factory.mktemp("own") / "mes données"
    for name in ("sparse", "image"):
        (root / name).mkdir(parents=True)
    for at, (depth, image) in enumerate(
        zip(files_of(streets, "velodyne_raw"), files_of(streets, "data"), strict=False)
    ):
        depth_m = codec.read_depth_m(depth)[:, : 304 - at]
        np.save(root / f"sparse/{at}.npy", depth_m) if at % 2 else codec.write_depth(
            root / f"sparse/{at}.PNG", depth_m
        )
        Image.open(image).crop((0, 0, 304 - at, 88)).save(root / f"image/{at}.JPG")
    (root / "intrinsics.txt").write_text("180 0 152 0 180 43 0 0 1")
    return root


def test_a_folders_split_is_the_same_wherever_it_lies(folder, tmp_path):
    manifest = index.open_data(folder)
    assert [len(manifest.rows(split)) for split in ("train", "val")] == [5, 1]
    assert index.open_data(shutil.copytree(folder, tmp_path / "copy")).digest == manifest.digest


@pytest.fixture(scope="module")
def out(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    flags = ("--budget", "smoke", "--seeds", 1, "--set", "method.width=8", "--set", "evaluation.kept_share=1")
    printed = run(
        sys.executable, SWEEP.with_stem("input_density"), "--data", folder, "--out", out, *flags
    ).stdout
    assert "own data" in printed and "held-out points" in printed and "scan_lines=16" in printed
    return out


def test_a_study_on_a_folder_scores_held_out_points_and_names_its_best(folder, out, tmp_path):
    rows = rows_of(out, "input_density")
    assert {(row["split"], row["data"], row["frames"]) for row in rows} == {
        ("held_out_points_of_val", "own", 1)
    }
    best = min((row for row in rows if row["evaluation.kept_share"] == 1), key=lambda row: row["rmse_mm"])
    for name in (out / "input_density", f"runs:/{best['mlflow_run_id']}"):
        loaded = model.load(name, out)
        [scores], _ = score_model(loaded, str(folder), None)
        assert scores.rmse_mm == pytest.approx(best["rmse_mm"], rel=1e-5)
    with pytest.raises(UsageError, match="no model for the run"):
        model.load("runs:/0", out)

    changed = shutil.copytree(folder, tmp_path / "changed")
    (changed / "sparse/4.PNG").unlink()
    with pytest.raises(UsageError, match=r"has changed|overlap"):
        score_model(loaded, str(changed), None)


def test_a_registered_model_loads_through_pyfunc(out, tmp_path):
    flags = ("--model", out / "input_density", "--name", "mine", "--results", out)
    assert run("dcae", "register", *flags, cwd=tmp_path).stdout == "models:/mine/1\n"
    program = f"""if True:
        import mlflow, numpy
        mlflow.set_tracking_uri("sqlite:///{out}/mlflow.db")
        print(mlflow.pyfunc.load_model("models:/mine/1").predict(numpy.eye(9) * 20).tolist())
    """
    depth_m = json.loads(run(sys.executable, "-c", program, cwd=tmp_path).stdout)
    assert np.allclose(depth_m, model.load(out / "input_density")(np.eye(9) * 20), atol=1e-4)
    assert not list(out.rglob("*.pkl")) and not list(tmp_path.iterdir())
