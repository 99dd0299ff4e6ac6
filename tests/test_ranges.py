"""Every command takes the same metres from a file, and says what it cannot take for depth."""

import shutil

import numpy as np
import pytest
from PIL import Image

from dcae_core import presets
from dcae_core.data.source import ALL
from dcae_core.evaluator import complete
from dcae_core.trainer import initial_method
from dcae_platform import model
from dcae_platform.data.dataset import Data
from dcae_platform.inference.inputs import read_frame
from dcae_storage import codec
from dcae_storage.errors import DataError
from rigs import dcae, dense, faults, own_folders, photo, put, scores, thinned
from support import CPU, small

pytestmark = pytest.mark.usefixtures(own_folders.__name__)


def labelled(root, scale=256, truth_scale=None, factor=1.0, suffix="png"):
    for at in range(2):
        put(root / f"sparse/{at}.{suffix}", factor * thinned(at), scale)
        put(root / f"truth/{at}.{suffix}", factor * dense(at), truth_scale or scale)
    return root


def scored_frame(root):
    frames = Data.open(root).validation(presets.named("fill"), build_cache=True)
    return int(frames.name(0)[-5]), frames.sparse_m(0, ALL, ALL), frames.truth_m(0, ALL, ALL)


@pytest.mark.parametrize("where", ["beside", "read-only", "elsewhere"])
def test_a_scale_that_is_stated_once_serves_every_command_and_outlives_the_cache(where, tmp_path):
    root = labelled(tmp_path / "own", 1000)
    expected = scores("--model", "nearest", "--data", labelled(tmp_path / "kitti-scale"), "--split", "all")
    root.chmod(0o555 if where == "read-only" else 0o755)
    out = ["--out", tmp_path / "m.parquet"] if where == "elsewhere" else []
    dcae("data", "index", root, "--depth-scale", 1000, *out)
    shutil.rmtree(tmp_path / "cache")

    assert "range is 5 to 39.75 m" in dcae("data", "check", root).stdout
    assert scores("--model", "nearest", "--data", root, "--split", "all")["rmse_mm"] == expected["rmse_mm"]
    assert np.array_equal(read_frame(root / "sparse/0.png").sparse_m, thinned(0))
    for at, given in enumerate((root, root / "sparse")):
        dcae("predict", "--model", "nearest", "--input", given, "--out", out := tmp_path / str(at))
        for truth in (root, root / "truth"):
            assert scores("--pred", out, "--truth", truth)["rmse_mm"] == pytest.approx(expected["rmse_mm"])
    root.chmod(0o755)


def test_predictions_tell_their_own_scale(tmp_path):
    root = labelled(tmp_path / "own", suffix="npy")
    dcae("predict", "--model", "nearest", "--input", root, "--out", tmp_path / "out", "--depth-scale", 1000)
    direct = scores("--model", "nearest", "--data", root, "--split", "all")
    assert scores("--pred", tmp_path / "out", "--truth", root / "truth")["rmse_mm"] == direct["rmse_mm"]


@pytest.mark.parametrize("factor", [0.002, 1, 20])
def test_floats_keep_their_metres_from_1_cm_to_800_m(factor, tmp_path):
    at, sparse_m, truth_m = scored_frame(
        root := labelled(tmp_path / "own", factor=factor * 1.01, suffix="npy")
    )
    assert np.array_equal(sparse_m, factor * 1.01 * thinned(at))
    assert np.array_equal(truth_m, factor * 1.01 * dense(at))
    direct = scores("--model", "ip-basic", "--data", root, "--split", "all")
    assert direct["rel"] < 0.15 and direct["coverage"] == 1
    said = dcae("predict", "--model", "ip-basic", "--input", root, "--out", tmp_path / "out").stderr
    assert ("exact depth is in" in said) == (factor != 1)
    assert scores("--pred", tmp_path / "out", "--truth", root)["rmse_mm"] == pytest.approx(
        direct["rmse_mm"], rel=1e-3
    )


def test_floats_in_another_unit_are_refused(tmp_path):
    for factor in (100, 1000.5):
        with pytest.raises(DataError, match="must be in metres"):
            Data.open(labelled(tmp_path / "own", factor=factor, suffix="npy"))


@pytest.mark.parametrize("code", [65535, 30000])
def test_an_invalid_code_is_never_depth(code, tmp_path):
    root = labelled(tmp_path / "own")
    for path in root.glob("*/*.png"):
        codes = codec.read_codes(path).copy()
        codes[:2] = code
        put(path, codes)
    if code != 65535:
        with pytest.raises(DataError, match=f"--invalid {code}"):
            Data.open(root)
        assert f"--invalid {code}" in faults("--model", "fill", "--input", root, "--out", tmp_path)
        dcae("data", "index", root, "--invalid", code)
    at, sparse_m, truth_m = scored_frame(root)
    assert not truth_m[:2].any() and np.array_equal(truth_m[2:], dense(at)[2:]) and sparse_m.max() < 40
    assert f"{code} means invalid" in dcae("data", "check", root).stdout
    assert (
        f"{code} means invalid"
        in dcae("predict", "--model", "fill", "--input", root, "--out", tmp_path / "o").stderr
    )
    assert scores("--pred", tmp_path / "o", "--truth", root / "truth")["rmse_mm"] < 2000


@pytest.mark.parametrize("truth_scale", [100, 200, 1000])
def test_ground_truth_in_another_scale_is_refused_until_that_is_stated(truth_scale, tmp_path):
    with pytest.raises(DataError, match=rf"different scales.*--truth-scale; about {truth_scale} "):
        Data.open(root := labelled(tmp_path / "own", truth_scale=truth_scale))
    dcae("data", "index", root, "--truth-scale", truth_scale)
    at, sparse_m, truth_m = scored_frame(root)
    assert np.array_equal(sparse_m, thinned(at)) and np.array_equal(truth_m, dense(at))


@pytest.mark.parametrize("suffix", ["png", "npy"])
def test_a_frame_without_points_is_named_and_never_scored(suffix, tmp_path):
    for split, count in (("train", 2), ("val", 40)):
        for at in range(count):
            put(tmp_path / f"own/{split}/sparse/{at}.{suffix}", thinned(at + count, (16, 64)))
    put(tmp_path / f"own/train/sparse/1.{suffix}", np.zeros((16, 32)))
    assert f"no points in {tmp_path}/own/train/sparse/1." in dcae("data", "check", tmp_path / "own").stdout
    put(tmp_path / f"own/val/sparse/39.{suffix}", np.zeros((16, 64)))
    with pytest.raises(DataError, match=rf"no points in \S*39\.|39\.{suffix} has no points"):
        scores("--model", "fill", "--data", tmp_path / "own")


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3), (6, 0)])
def test_an_image_is_turned_as_its_tag_says_unless_it_fits_its_depth_as_stored(orientation, turns, tmp_path):
    (exif := Image.Exif())[274] = orientation
    (tmp_path / "own/image").mkdir(parents=True)
    Image.fromarray(np.rot90(photo(), turns)).save(tmp_path / "own/image/a.png", exif=exif)
    assert np.array_equal(read_frame(put(tmp_path / "own/sparse/a.png", thinned())).image, photo())
    frames = Data.open(tmp_path / "own").validation(presets.named("bilateral"), build_cache=False)
    assert np.array_equal(frames.image(0, ALL, ALL), photo())


def test_ip_basic_invents_no_far_depth_around_the_holes_of_a_room():
    sparse_m = np.zeros((200, 300), np.float32)
    sparse_m[[20, 100, 190], [30, 150, 280]] = 2, 3, 4
    depth_m = model.load("ip-basic")(sparse_m)
    assert (depth_m == 0).any() and 1.999 < depth_m[depth_m > 0].min() < depth_m.max() < 4.001


@pytest.mark.parametrize("name", ["dcae", "dcae-plus"])
@pytest.mark.parametrize("factor", [0.002, 20])
def test_a_network_on_fills_follows_its_input_from_1_cm_to_800_m(name, factor):
    depth_m = complete(initial_method(small(name), CPU), factor * thinned(), None, CPU).depth_m[0, 0].numpy()
    assert np.quantile(np.abs(depth_m / (factor * dense()) - 1), 0.9) < 0.25
