"""Calibrations and trajectories, however they are written."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dcae_core import presets
from dcae_platform.data.dataset import Data
from dcae_platform.inference.inputs import read_frame
from dcae_storage.errors import DataError
from dcae_storage.layouts import read_calibration, read_trajectory
from rigs import (
    CALIBRATIONS,
    CAMERA,
    POSE,
    PROJECTION,
    calibrate,
    dcae,
    faults,
    line,
    photo,
    put,
    scan_of,
    thinned,
)

K = "K: 50 0 32 0 50 24 0 0 1\n"


def pose_of(rng):
    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.random(random_state=rng).as_matrix(), rng.uniform(-2, 2, 3)])
    return pose


def spellings(matrix, terms, pose):
    """Each as its files, for a camera of 640x480."""
    ros = {
        "image_width": 640,
        "image_height": 480,
        "camera_name": "front",
        "camera_matrix": {"rows": 3, "cols": 3, "data": matrix.ravel().tolist()},
        "distortion_model": "plumb_bob",
        "distortion_coefficients": {"rows": 1, "cols": 5, "data": terms},
        "rectification_matrix": {"rows": 3, "cols": 3, "data": np.eye(3).ravel().tolist()},
        "projection_matrix": {"rows": 3, "cols": 4, "data": np.eye(3, 4).ravel().tolist()},
    }
    yield {"a.yaml": yaml.safe_dump(ros), "b.txt": f"T: {line(pose[:3])}"}
    yield {"a.yml": yaml.safe_dump(ros | {"lidar_to_camera": pose.tolist()})}
    message = {"height": 480, "width": 640, "D": terms, "K": matrix.ravel().tolist(), "R": [1, 0, 0] * 3}
    message |= {"P": [1] * 12, "roi": {"height": 0, "width": 0}, "T_cam_lidar": pose.tolist()}
    yield {"a.yaml": yaml.safe_dump(message) + "---\n"}
    opencv = f"%YAML:1.0\n---\ncameraMatrix: !!opencv-matrix\n  rows: 3\n  data: {matrix.ravel().tolist()}\n"
    yield {"a.yaml": f"{opencv}distCoeffs: {terms}\ncam2lidar: {np.linalg.inv(pose).tolist()}"}
    yield {"a.json": json.dumps({"cam2img": matrix.tolist(), "dist": terms, "lidar2cam": pose.tolist()})}
    parts = {"rotation": pose[:3, :3].tolist(), "translation": pose[:3, 3].tolist()}
    camera = dict(zip(("fx", "cx", "fy", "cy"), matrix.ravel()[[0, 2, 4, 5]].tolist(), strict=True))
    camera |= dict(zip(("k1", "k2", "p1", "p2", "k3"), terms, strict=True))
    yield {"a.json": json.dumps({"intrinsics": camera, "lidar_to_camera": parts}, indent=1)}
    yield {
        "a.json": json.dumps(
            {"intrinsic_matrix": matrix.T.ravel().tolist(), "D": terms, "T": pose.T.tolist()}
        )
    }
    yield {"a.txt": f"K: {line(matrix)}\r\nD: {line(terms)}\r\nT: {line(pose[:3])}\r\n"}
    rows = "\n".join(map(line, matrix))
    yield {
        "a.txt": f"Front camera\nk =\n{rows}\nd = {terms} # plumb bob\n",
        "b.txt": f"R {line(pose[:3, :3])}\nt {line(pose[:3, 3])}",
    }


@given(st.integers(0, 10_000))
def test_every_spelling_gives_the_same_camera_lens_and_pose(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "spellings"
    fx, fy, cx, cy = rng.uniform(200, 400, 4)
    matrix, terms, pose = (
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        rng.normal(size=5).tolist(),
        pose_of(rng),
    )
    for files in spellings(matrix, terms, pose):
        found = read_calibration(*(put(folder / name, text) for name, text in files.items()))
        assert (found.intrinsics, found.lens.coefficients[:5]) == ((fx, fy, cx, cy), tuple(terms)), files
        assert found.projection == pytest.approx((matrix @ pose[:3]).ravel()), files
        assert found.size == ((480, 640) if "640" in "".join(files.values()).split() else None)


@given(
    values=st.tuples(*[st.floats(1, 5000)] * 4),
    gap=st.sampled_from([" ", "\t", ", ", ",", ";", "  "]),
    line_end=st.sampled_from([" ", "\n", "\r\n", "\n\n"]),
    start=st.sampled_from(["", "\ufeff", "# camera 2\n", "K: ", "Camera matrix\n", "Saved 2024-05-01\n"]),
)
def test_a_matrix_reads_alike_however_it_was_typed(values, gap, line_end, start, tmp_path_factory):
    fx, fy, cx, cy = values
    rows = [gap.join(map(repr, row)) for row in ([fx, 0, cx], [0, fy, cy], [0, 0, 1])]
    path = put(tmp_path_factory.getbasetemp() / "k.txt", start + line_end.join(rows) + line_end)
    assert read_calibration(path).intrinsics == values


@given(st.sampled_from(["txt", "json", "yaml"]), st.text("KDTP2:=[]{}\"',.-& *\n0123e", max_size=40))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, suffix, text):
    try:
        assert read_calibration(put(tmp_path_factory.getbasetemp() / f"any.{suffix}", text)).intrinsics.fx > 0
    except DataError as error:
        assert f"any.{suffix}" in str(error)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("k.txt", "", "no camera matrix"),
        ("k.txt", "721,5 0 596,5 0 721,5 149,8 0 0 1", "decimal commas"),
        ("k.txt", f"{K}D: -0,1 0,1 0,01 0,01", "decimal commas"),
        ("k.txt", "nan 0 1 0 1 1 0 0 1", "not finite"),
        ("k.txt", f"{K}K: 9 0 3 0 9 2 0 0 1", "twice"),
        ("k.txt", f"{K}T: {line(POSE.T)}", "no rotation"),
        ("k.txt", f"{K}T: {line(POSE * (1, 1, 1, 1000))}", "in metres"),
        ("k.txt", f"{K}D: 0.1 0.1 0 0\ndistortion_model: fov", "distortion model"),
        ("k.txt", f"{K}radial_distortion: 0.1 0.1", "radial_distortion"),
        ("k.json", '{"K": [9, 9, 3, 2], "D": [0.1, null, 0, 0, 0]}', "null"),
        ("k.json", '{"K": [1, 2', "not valid JSON"),
        ("k.json", '{"left": {"fx": 1}, "right": {"fx": 2}}', "twice"),
        ("k.yaml", "a: &a [*a]", "not valid YAML"),
    ],
)
def test_a_doubtful_calibration_is_refused(tmp_path, name, text, cause):
    with pytest.raises(DataError, match=cause) as refusal:
        read_calibration(put(tmp_path / name, text))
    assert name in str(refusal.value)


@pytest.mark.parametrize("kind", CALIBRATIONS)
def test_each_of_kittis_calibrations_gives_the_same_projection(kind, tmp_path):
    for path in calibrate(tmp_path, kind):
        found = read_calibration(path)
        assert found.projection == pytest.approx(PROJECTION.flatten())
        assert (found.intrinsics, found.size) == ((50, 50, 32, 24), (48, 64) if kind == "raw" else None)
    with pytest.raises(DataError, match="no line P3 or P_rect_03"):
        read_calibration(path, camera=3)


def scan_with(tmp_path, further_lines, image):
    [calibration] = calibrate(tmp_path, "object")
    put(calibration, calibration.read_text() + further_lines)
    return read_frame(put(tmp_path / "a.bin", scan_of([(41, 21, 10)])), image)


def test_the_folder_of_the_image_chooses_kittis_camera(tmp_path):
    right = f"\nP3: {line(CAMERA - np.eye(3, 4, 3) * 50)}"
    for folder, column in (("image_2", 41), ("image_03/data", 36)):
        frame = scan_with(tmp_path, right, put(tmp_path / folder / "a.png", photo()))
        assert np.argwhere(frame.sparse_m).tolist() == [[21, column]]


def test_a_resized_image_is_named_until_the_calibration_states_its_size(tmp_path):
    for size in ((24, 32), (96, 128), (36, 48)):
        with pytest.raises(DataError, match=rf"calib\.txt.*does not fit.*{size[1]}x{size[0]}"):
            scan_with(tmp_path, "", put(tmp_path / "b.png", photo(size=size)))
    stated = "\nimage_width: 64\nimage_height: 48"
    frame = scan_with(tmp_path, stated, put(tmp_path / "b.png", photo(size=(24, 32))))
    assert np.argwhere(frame.sparse_m).tolist() == [[10, 20]] and frame.intrinsics == (25, 25, 15.75, 11.75)
    with pytest.raises(DataError, match="for images of 64x48"):
        scan_with(tmp_path, stated, put(tmp_path / "b.png", photo(size=(30, 64))))


def test_intrinsics_of_depth_maps_are_scaled_if_normalised_and_named_if_they_cannot_fit(tmp_path):
    sparse = put(tmp_path / "sparse/a.png", thinned())
    put(tmp_path / "K.txt", "0.5 0 0.5\n0 1 0.5\n0 0 1")
    assert read_frame(sparse).intrinsics == (32, 48, 32, 24)
    assert Data.open(tmp_path).manifest.table["fy"].to_pylist() == [48]
    put(tmp_path / "K.txt", "100 0 64 0 100 48 0 0 1")
    assert "does not fit the frame's size of 64x48" in dcae("data", "check", tmp_path).stdout
    with pytest.raises(DataError, match="does not fit"):
        Data.open(tmp_path).require(presets.named("fill").changed({"evaluation.scan_lines": 16}))
    assert "does not fit" in faults("--model", "fill", "--input", sparse, "--out", tmp_path, "--ply")


@given(st.integers(0, 10_000), st.integers(1, 6))
def test_a_trajectory_reads_alike_in_kittis_and_tums_form(tmp_path_factory, seed, count):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "poses.txt"
    poses = np.array([pose_of(rng) for _ in range(count)])
    tum = np.column_stack(
        [np.arange(count), poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()]
    )
    for rows in (poses, poses[:, :3], tum):
        assert np.allclose(read_trajectory(put(path, "# poses\n" + "\n".join(map(line, rows)))), poses)
    assert np.allclose(read_trajectory(put(path, "\n".join(map(line, poses[0])))), poses[:1])
    with pytest.raises(DataError, match="holds no poses"):
        read_trajectory(put(path, "\n".join(map(line, 2 * poses[:, :3]))))
