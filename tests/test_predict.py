"""Models on users' files."""

import io
import json
import re
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError
from dcae_core.trainer import initial_method
from dcae_platform import model
from dcae_platform.inference import submission
from dcae_storage import codec, index
from dcae_storage.errors import DataError
from rigs import dcae, photo, put
from support import CPU, run, small


def saved(folder, name):
    config = small(name)
    path = folder / f"{name}.safetensors"
    path.write_bytes(Checkpoint(config, initial_method(config, CPU).state_dict(), {}, {}).to_bytes())
    return path


def sparse(height=37, width=53):
    depth_m = np.linspace(40, 5, height, dtype=np.float32)[:, None].round() * np.ones(width, np.float32)
    return depth_m * (np.random.default_rng(0).random(depth_m.shape) < 0.1)


@pytest.fixture(autouse=True)
def same_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["dcae", "nlspn"])
def test_predicting_and_then_scoring_the_files_equals_scoring_the_model(name, streets, tmp_path):
    checkpoint, manifest = (
        saved(tmp_path, name),
        index.store(index.open_data(streets), tmp_path / "m.parquet"),
    )
    direct = json.loads(dcae("evaluate", "--model", checkpoint, "--data", streets, "--json").stdout)
    for at, given in enumerate([[streets], [manifest, "--split", "val"]]):
        assert (
            dcae("predict", "--model", checkpoint, "--out", tmp_path / str(at), "--input", *given).exit_code
            == 0
        )
        scored = dcae("evaluate", "--pred", tmp_path / str(at) / "val", "--truth", streets / "val", "--json")
        assert json.loads(scored.stdout)["rmse_mm"] == pytest.approx(direct["rmse_mm"], abs=1)


def test_bad_files_are_listed_and_cost_the_good_ones_nothing(tmp_path):
    (folder := tmp_path / "mes données").mkdir()
    depth_m = sparse()
    dirty = np.where(depth_m > 0, depth_m, np.resize([np.nan, np.inf, -1], depth_m.shape))
    codec.write_depth(folder / "é 1.PNG", depth_m)
    np.save(folder / "dirty.npy", np.asfortranarray(dirty)[None, ..., None])
    (folder / "link.png").symlink_to(folder / "é 1.PNG")
    for junk in (".DS_Store", "._é 1.PNG"):
        (folder / junk).write_text("junk")
    Image.new("L", (8, 8)).save(folder / "grey.png")
    codec.write_depth(folder / "empty.png", 0 * depth_m)
    codec.write_depth(folder / "millimetres.png", depth_m, 1000)
    np.save(folder / "pickle.npy", np.array([{}]))
    np.save(folder / "cloud.npy", np.ones((500, 3)))
    (folder / "lone.bin").write_bytes(bytes(32))
    (folder / "gone.png").symlink_to("nowhere")

    program = "import sys, atexit, dcae_platform.cli as c; "
    program += "atexit.register(lambda: print({'ray', 'mlflow'} & set(sys.modules))); c.main()"
    flags = ("--model", "nearest", "--input", folder, "--out", folder / "dense")
    done = run(sys.executable, "-c", program, "predict", *flags, fails=True)
    assert "3 of 10" in done.stdout and done.stdout.endswith("set()\n") and "Traceback" not in done.stderr
    said = {
        name: line
        for line in done.stderr.splitlines()
        for name in line.replace(":", " ").split("/")[-1].split()[:1]
    }
    causes = {"grey.png": "8-bit", "empty.png": "no points", "millimetres.png": "--depth-scale 1000"}
    causes |= {"pickle.npy": "array of numbers", "cloud.npy": "point cloud", "lone.bin": "calibration"}
    assert all(cause in said[name] for name, cause in causes.items()) and "gone.png" in done.stderr
    assert {path.name for path in (folder / "dense").iterdir()} == {"é 1.png", "dirty.png", "link.png"}
    for path in (folder / "dense").iterdir():
        assert np.array_equal(codec.read_depth_m(path), model.load("nearest")(depth_m))
    assert "3 of 10" in dcae("predict", *flags).stdout  # Its own outputs are no inputs, and may be replaced.


def test_a_link_keeps_its_name_and_an_output_folder_may_lie_above_the_input(tmp_path):
    (tmp_path / "in").mkdir()
    codec.write_depth(tmp_path / "in/a.png", sparse())
    (tmp_path / "in/b.png").symlink_to("a.png")
    dcae("predict", "--model", "fill", "--input", tmp_path / "in/b.png", "--out", tmp_path)
    assert [path.name for path in tmp_path.glob("*.png")] == ["b.png"]
    assert (
        "2 of 2" in dcae("predict", "--model", "fill", "--input", tmp_path / "in", "--out", tmp_path).stdout
    )


def test_no_file_but_an_earlier_prediction_is_overwritten(tmp_path):
    for name in ("sparse", "truth"):
        (tmp_path / name).mkdir()
        codec.write_depth(tmp_path / name / "a.png", sparse())
    (tmp_path / "alias").symlink_to("dense")
    dcae("predict", "--model", "fill", "--input", tmp_path / "sparse", "--out", tmp_path / "dense")
    for given, out in (("sparse", "sparse"), ("sparse/a.png", "truth"), ("dense", "alias")):
        with pytest.raises(UsageError, match="would overwrite"):
            dcae("predict", "--model", "fill", "--input", tmp_path / given, "--out", tmp_path / out)
    assert np.array_equal(codec.read_depth_m(tmp_path / "sparse/a.png"), sparse())


def test_a_point_cloud_has_the_images_colours_and_reprojects_onto_its_pixels(tmp_path):
    for name in ("sparse", "Image"):
        (tmp_path / name).mkdir()
    codec.write_depth(tmp_path / "sparse/a.png", sparse(), 1000)
    pixels = np.random.default_rng(0).integers(256, size=(37, 53, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "Image/A.png")
    (tmp_path / "intrinsics.txt").write_text("50, 0, 26\r\n0, 60, 18\r\n0, 0, 1\r\n", "utf-8-sig")
    flags = ("--out", tmp_path / "out", "--depth-scale", 1000, "--ply", "--preview")
    assert dcae("predict", "--model", "bilateral", "--input", tmp_path, *flags).exit_code == 0
    header, _, body = (tmp_path / "out/points/a.ply").read_bytes().partition(b"end_header\n")
    vertices = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    x, y, z = vertices["xyz"].T
    rows, columns = np.rint(60 * y / z + 18).astype(int), np.rint(50 * x / z + 26).astype(int)
    assert f"vertex {37 * 53}\n".encode() in header and np.array_equal(
        vertices["rgb"], pixels[rows, columns, :3]
    )
    assert np.allclose(z, codec.read_depth_m(tmp_path / "out/a.png", 1000)[rows, columns], atol=1e-3)
    assert Image.open(tmp_path / "out/preview/a.jpg").height > 2 * 37


def test_a_model_in_python_says_what_is_wrong_with_its_input(tmp_path):
    s2d, grey = model.load(saved(tmp_path, "s2d")), np.full((37, 53), 90, np.uint8)
    assert np.array_equal(s2d(sparse(), grey), s2d(sparse(), np.dstack([grey] * 3)))
    for image in (None, grey / 255, grey.T):
        with pytest.raises(UsageError, match="needs the camera image"):
            s2d(sparse(), image)
    with pytest.raises(DataError, match="floating-point"):
        s2d((256 * sparse()).astype(np.uint16), grey)
    with pytest.raises(UsageError, match="limit"):
        s2d(np.zeros((4000, 4000), np.float32))
    with pytest.raises(UsageError, match="trained first"):
        model.load("s2d")


def test_a_submission_is_written_whole_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(submission, "FRAMES", 3)
    (folder := tmp_path / "kitti/test_depth_completion_anonymous/velodyne_raw").mkdir(parents=True)
    zipped, names = tmp_path / "s.zip", [f"{number:010d}.png" for number in range(3)]
    command = ("submit", "--model", "fill", "--data", tmp_path / "kitti", "--out", zipped)
    for number, name in enumerate(names):
        codec.write_depth(folder / name, (1 + number) * sparse(352, 1216))
        if number == 1:
            with pytest.raises(UsageError, match="2 of the 3"):
                dcae(*command)
    assert (
        "100.0% of the pixels" in dcae(*command).stdout
        and "RMSE" not in dcae("submit", "--check", zipped).stdout
    )
    with zipfile.ZipFile(zipped, "a") as archive:
        assert sorted(archive.namelist()) == names
        written = np.asarray(Image.open(io.BytesIO(archive.read(names[1])))) / 256
        assert np.allclose(written, model.load("fill")(2 * sparse(352, 1216)), atol=0.002)
        archive.writestr("__MACOSX/x", "")
    with pytest.raises(DataError, match="Extra: __MACOSX/x"):
        dcae("submit", "--check", zipped)

    zipped.unlink()
    codec.write_depth(folder / names[2], sparse())
    with pytest.raises(DataError, match="1216x352"):
        dcae(*command)
    with pytest.raises(DataError, match="no ground truth"):
        dcae("evaluate", "--model", "fill", "--data", tmp_path / "kitti", "--split", "test")
    assert not zipped.exists()


def test_the_real_scan_gives_the_sparse_map_of_its_name(kitti, tmp_path):
    scan = shutil.copytree(kitti.with_name("scan"), tmp_path / "scan")
    dcae("predict", "--model", "nearest", "--input", scan / "train_000217.bin", "--out", tmp_path)
    theirs = codec.read_codes(kitti.with_name("folder") / "sparse/train_000217.png").astype(int)
    # That map cuts its depths off where we round.
    assert np.mean(abs(codec.read_codes(tmp_path / "train_000217.png") - theirs)[theirs > 0] <= 1) >= 0.99


@pytest.mark.parametrize("path", ["preview/a.jpg", "points/a.ply", "metres/a.npy"])
def test_no_picture_cloud_or_array_of_the_users_is_overwritten(path, tmp_path):
    put(tmp_path / "in/intrinsics.txt", "50 0 26 0 50 18 0 0 1")
    given, out = put(tmp_path / "in/a.npy", 10.1 * sparse()), tmp_path / "out"
    flags = ("--preview", "--ply", "--depth-scale", 256)
    command = ("predict", "--model", "fill", "--input", given, "--out", out, *flags)
    assert [dcae(*command).exit_code for _ in range(2)] == [0, 0] and (out / path).exists()
    cloud = re.sub(rb"comment.*\n", b"", (out / "points/a.ply").read_bytes().partition(b"end_header")[0])
    cloud = re.sub(rb"vertex \d+", b"vertex 2", cloud) + b"end_header\n" + bytes(30)  # With our very header
    theirs = put(out / path, {"jpg": photo(), "ply": cloud, "npy": sparse()}[path[-3:]]).read_bytes()
    with pytest.raises(UsageError, match=f"would overwrite.*{path}"):
        dcae(*command)
    assert (out / path).read_bytes() == theirs


def test_a_preview_and_a_cloud_from_before_they_had_a_mark_are_replaced(tmp_path):
    put(tmp_path / "in/intrinsics.txt", "50 0 26 0 50 18 0 0 1")
    given, out = put(tmp_path / "in/a.png", sparse()), tmp_path / "out"
    command = ("predict", "--model", "fill", "--input", given, "--out", out, "--preview", "--ply")
    dcae(*command)
    marked = {path: path.read_bytes() for path in out.glob("*/*")}
    put(out / "points/a.ply", marked[out / "points/a.ply"].replace(b"comment dcae predict\n", b""))
    put(out / "preview/a.jpg", np.asarray(Image.open(out / "preview/a.jpg")))
    dcae(*command)
    assert {path: path.read_bytes() for path in out.glob("*/*")} == marked


def test_an_export_and_a_submission_replace_only_their_like(tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.setattr(submission, "FRAMES", 1)
    put(tmp_path / "kitti/test_depth_completion_anonymous/velodyne_raw/0000000000.png", sparse(352, 1216))
    commands = {
        tmp_path / "m.onnx": ("export", "--model", saved(tmp_path, "sparse-convs")),
        tmp_path / "s.zip": ("submit", "--model", "fill", "--data", tmp_path / "kitti"),
    }
    for out, command in commands.items():
        assert [dcae(*command, "--out", out).exit_code for _ in range(2)] == [0, 0]
    del (graph := onnx.load(tmp_path / "m.onnx")).metadata_props[:]
    onnx.save(graph, tmp_path / "m.onnx")
    with zipfile.ZipFile(tmp_path / "s.zip", "a") as archive:
        archive.writestr("notes.txt", "mine")
    for out, command in commands.items():
        theirs = out.read_bytes()
        with pytest.raises(UsageError, match="would overwrite"):
            dcae(*command, "--out", out)
        assert out.read_bytes() == theirs
