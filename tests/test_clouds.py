"""Point clouds in every format, and their projection."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from dcae_platform.inference.inputs import read_frame
from dcae_storage import codec
from dcae_storage.cameras import Intrinsics, Lens, View
from dcae_storage.errors import DataError
from dcae_storage.formats import clouds, depth_maps
from dcae_storage.frames import Frames
from dcae_storage.index import open_data
from rigs import PROJECTION, calibrate, dcae, dense, line, photo, put, scan_of, thinned

SEEDS = st.integers(0, 10_000)


def street(rng, count):
    """A spinning scanner's points on a road and on walls."""
    angle, reach_m = np.linspace(0, 16 * np.pi, count), rng.uniform(3, 60, count)
    return np.column_stack([reach_m * np.cos(angle), reach_m * np.sin(angle), rng.uniform(-1.7, 0.5, count)])


def further_column(rng, count):
    kinds = [rng.random(count), rng.integers(256, size=count), np.arange(count) % 32, np.zeros(count)]
    return kinds[rng.integers(len(kinds))]


def points_of(name, content):
    return clouds.returns_of(Path(name), depth_maps.read_values(Path(name), content))


def pcd_of(points, encoding):
    PointCloud.from_points(points, tuple("xyz"), [np.float32] * 3).save(file := io.BytesIO(), encoding)
    return file.getvalue()


def ply_of(points, form):
    header = f"ply\nformat {form} 1.0\nelement vertex {len(points)}\n"
    header += "".join(f"property float {name}\n" for name in ("intensity", "x", "y", "z")) + "end_header\n"
    rows = np.pad(points, ((0, 0), (1, 0)))
    if form == "ascii":
        return (header + "".join(f"{line(row)}\n" for row in rows)).encode()
    return header.encode() + rows.astype("<f4" if "little" in form else ">f4").tobytes()


def npy_of(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def files_of(points):
    yield from (
        ("a.pcd", pcd_of(points, form))
        for form in (Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED)
    )
    head, _, body = pcd_of(points, Encoding.ASCII).partition(b"ascii\n")
    yield "a.PCD", head + b"ascii\r\n" + body.replace(b" ", b" \t").replace(b"\n", b" \r\n")
    yield from (
        ("a.ply", ply_of(points, form)) for form in ("ascii", "binary_little_endian", "binary_big_endian")
    )
    yield "a.npy", npy_of(np.pad(points, ((0, 0), (0, 2))).astype(float))
    yield "a.npy", npy_of(np.rec.fromarrays(points.T, names="x,y,z"))


@given(
    seed=SEEDS, count=st.sampled_from([60, 120, 301, 6000]), floats=st.integers(3, 6), shuffled=st.booleans()
)
def test_a_bin_shows_how_many_floats_its_points_have(seed, count, floats, shuffled):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([street(rng, count), *(further_column(rng, count) for _ in range(floats - 3))])
    rows = (rng.permutation(rows) if shuffled else rows).astype("<f4")
    assert np.array_equal(points_of("a.bin", rows.tobytes()), rows[:, :3])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda points: b"", "Cannot tell"),
        (lambda points: np.pad(points, ((0, 0), (0, 1))).tobytes(), "float32"),
        (lambda points: np.pad(points, ((0, 0), (0, 2))).astype("<f4").tobytes()[:-16], "cut off"),
        (lambda points: np.pad(points, ((0, 0), (0, 5))).astype("<f4").tobytes(), "8 numbers"),
        (lambda points: (1000 * points).astype("<f4").tobytes(), "kilometres"),
        (lambda points: np.random.default_rng(0).normal(size=600).astype("<f4").tobytes(), "Cannot tell"),
    ],
)
def test_other_bytes_are_no_scan(make, cause):
    with pytest.raises(DataError, match=rf"a\.bin.*{cause}|{cause}.*a\.bin"):
        points_of("a.bin", make(street(np.random.default_rng(0), 600)))


@given(seed=SEEDS, count=st.integers(17, 60))
def test_every_format_gives_the_same_points_less_those_without_a_return(seed, count):
    points = street(np.random.default_rng(seed), count).astype(np.float32)
    for name, content in files_of(np.vstack([points, np.float32([[0, 0, 0], [np.nan] * 3])])):
        assert np.allclose(points_of(name, content), points, atol=1e-5), content[:200]


@given(seed=SEEDS, share=st.floats(0, 0.9))
def test_a_file_that_is_cut_short_is_refused(seed, share):
    for name, content in files_of(street(np.random.default_rng(seed), 40).astype(np.float32)):
        with pytest.raises(DataError, match=name):
            points_of(name, content[: int(share * len(content))])


def test_too_many_points_are_refused_from_the_header():
    content = pcd_of(np.ones((5, 3), np.float32), Encoding.BINARY).replace(b"POINTS 5", b"POINTS 10000001")
    with pytest.raises(DataError, match="limit"):
        points_of("a.pcd", content)


@given(st.lists(st.tuples(st.integers(-2, 8), st.integers(-2, 6), st.integers(-20, 400)), min_size=1))
def test_the_nearest_point_ahead_wins_its_pixel(pixels):
    expected_m = np.zeros((5, 7))
    for u, v, z in sorted(pixels, key=lambda pixel: -pixel[2]):
        if z > 0 and 0 <= u < 7 and 0 <= v < 5:
            expected_m[v, u] = z
    points = points_of("a.bin", scan_of(pixels) + np.full(4, np.nan, "<f4").tobytes())
    assert np.allclose(View(tuple(PROJECTION.flat), (5, 7)).project(points), expected_m, atol=1e-3)


@given(seed=SEEDS, count=st.sampled_from([4, 5, 8]), fisheye=st.booleans())
def test_a_lens_bends_rays_as_in_opencv(seed, count, fisheye):
    rng = np.random.default_rng(seed)
    terms, rays = rng.uniform(-0.05, 0.05, 4 if fisheye else count), rng.uniform(-0.5, 0.5, (30, 1, 2))
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    theirs, _ = project(np.dstack([rays, np.ones((30, 1))]), np.zeros(3), np.zeros(3), np.eye(3), terms)
    assert np.allclose(np.transpose(Lens(tuple(terms), fisheye).distort(*rays[:, 0].T)), theirs[:, 0])


def test_points_far_to_the_side_do_not_fold_back_into_the_image():
    camera = Intrinsics(50, 50, 32, 24)
    view = View(tuple(np.pad(camera.matrix, ((0, 0), (0, 1))).flat), (48, 64), camera, Lens((-0.25, 0, 0, 0)))
    assert np.argwhere(view.project(np.array([[20.0, 0, 10], [4, 0, 10]]))).tolist() == [[24, 51]]


@pytest.mark.parametrize("at", range(0, 9, 2))
def test_predict_and_a_data_set_see_the_same_metres_in_each_format(at, tmp_path):

    expected_m = 10 * thinned()  # Out to 400 m
    pixels = [(u, v, expected_m[v, u]) for v, u in np.argwhere(expected_m)]
    name, content = list(files_of(np.frombuffer(scan_of(pixels), "<f4").reshape(-1, 4)[:, :3].copy()))[at]
    scan, _ = put(tmp_path / "own/lidar" / name, content), put(tmp_path / "own/image/a.png", photo())
    calibrate(tmp_path / "own", "object")
    assert np.allclose(read_frame(scan).sparse_m, expected_m, atol=1e-3)
    for cached in (False, True):
        frames = Frames(open_data(tmp_path / "own"), "val", ["sparse"], build_cache=cached)
        assert np.array_equal(frames.sparse_m(0, slice(None), slice(None)), read_frame(scan).sparse_m)
    said = dcae("predict", "--model", "nearest", "--input", scan, "--out", tmp_path / "out").stderr
    exact_m = np.load(tmp_path / "out/metres/a.npy")
    assert "clipped at 256.0 m" in said and np.allclose(exact_m * (expected_m > 0), expected_m, atol=1e-3)


def test_a_cloud_from_a_distorted_camera_projects_back_onto_its_prediction(tmp_path):
    put(tmp_path / "in/a.png", dense())
    camera = put(tmp_path / "k.txt", f"K: 50 0 32 0 50 24 0 0 1\nD: -0.1 0.02 0 0\nT: {line(np.eye(4))}")
    dcae(
        "predict",
        "--model",
        "fill",
        "--input",
        tmp_path / "in",
        "--calib",
        camera,
        "--out",
        tmp_path,
        "--ply",
    )
    again = read_frame(tmp_path / "points/a.ply", put(tmp_path / "b.jpg", photo()), camera)
    assert np.allclose(again.sparse_m, dense())


@pytest.mark.parametrize(
    ("scan", "projected"),
    [("nuscenes/scan.pcd.bin", "nuscenes/front_sparse.png"), ("pcd/scan.pcd", "pcd/scan_sparse.png")],
)
def test_real_scans_as_they_lie_give_the_maps_beside_them(scan, projected, kitti):
    ours_m, theirs_m = read_frame(kitti.parent / scan).sparse_m, codec.read_depth_m(kitti.parent / projected)
    assert np.mean(np.abs(ours_m - theirs_m)[(ours_m + theirs_m) > 0] <= 1 / 256) >= 0.99
