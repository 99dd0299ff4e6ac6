"""The layouts, on small files made to each data set's published description."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from dcae_core import presets
from dcae_core.data.source import ALL
from dcae_platform import plugins
from dcae_platform.data.dataset import Data
from dcae_platform.inference.inputs import read_frame
from dcae_storage import layouts
from dcae_storage.errors import DataError
from dcae_storage.frames import Frames
from dcae_storage.index import open_data
from dcae_storage.manifest import Manifest
from dcae_storage.reader import Stated
from rigs import (
    CAMERA,
    PROJECTION,
    calibrate,
    dcae,
    dense,
    line,
    own_folders,
    photo,
    put,
    scan_of,
    scores,
    thinned,
)
from studies import planned
from support import examples, rows_of, run

pytestmark = pytest.mark.usefixtures(own_folders.__name__)
MOVING = presets.named("s2d-self-small").with_budget("smoke")


def ahead(metres):
    return np.column_stack([np.eye(3), (0, 0, metres)])


def scan_for(depth_m):
    return scan_of([(u, v, depth_m[v, u]) for v, u in np.argwhere(depth_m)])


def grey(size=(48, 64)):
    """No pose can be estimated from it."""
    return np.full((*size, 3), 90, np.uint8)


def first_motion(root):
    """The shift from the first training frame's camera to the second's."""
    return Data.open(root).training(MOVING, build_cache=False).motion(0).poses[1][:, 3]


def drives_by_split(manifest):
    return {split: sorted(set(manifest.rows(split)["drive"].to_pylist())) for split in manifest.splits}


@pytest.mark.parametrize(
    ("name", "scan", "image", "calibration"),
    [
        ("raw", "2011_09_26_drive_000{d}_sync/velodyne_points/data/{n:010d}", "../../image_02/data", None),
        ("odometry", "sequences/0{d}/velodyne/{n:06d}", "../image_2", "sequences/0{d}/calib.txt"),
        (
            "tracking",
            "training/velodyne/000{d}/{n:06d}",
            "../../image_02/000{d}",
            "training/calib/000{d}.txt",
        ),
    ],
)
def test_kittis_scans_are_projected_and_split_by_drive(name, scan, image, calibration, tmp_path):
    (root := tmp_path / "kitti").mkdir()
    files = calibrate(tmp_path if calibration else root, "object" if name == "tracking" else name)
    text = files[0].read_text().replace("R0_rect:", "R_rect").replace("Tr_velo_to_cam:", "Tr_velo_cam")
    for d, n in np.ndindex(3, 4):
        file = put(root / f"{scan.format(d=d, n=n)}.bin", scan_for(thinned(4 * d + n)))
        put((file.parent / image.format(d=d)).resolve() / f"{file.stem}.png", grey())
        if calibration:
            put(root / calibration.format(d=d), text)
        put(root / f"poses/0{d}.txt", "\n".join(line(ahead(at)) for at in range(6)))
    manifest = open_data(root)
    assert manifest.layout == f"kitti-{name}" and list(map(len, drives_by_split(manifest).values())) == [2, 1]
    assert np.allclose(Frames(manifest, "train", ["sparse"]).sparse_m(1, ALL, ALL), thinned(1), atol=1e-4)
    assert np.allclose(read_frame(file).sparse_m, thinned(11), atol=1e-4)
    if name == "odometry":
        assert first_motion(root) == pytest.approx((0, 0, -1))
        assert manifest.table["pose"][0].as_py()[3] == pytest.approx(-CAMERA[0, 3] / CAMERA[0, 0])


def test_kitti_object_takes_its_image_sets_and_keeps_its_test_frames_apart(tmp_path):
    [calibration], root = calibrate(tmp_path, "object"), tmp_path / "kitti"
    for at, (part, n) in enumerate((part, n) for part in ("training", "testing") for n in range(3)):
        put(root / f"{part}/velodyne/{n:06d}.bin", scan_for(thinned(at)))
        put(root / f"{part}/image_2/{n:06d}.png", grey())
        put(root / f"{part}/calib/{n:06d}.txt", calibration.read_text())
    put(root / "ImageSets/train.txt", "000000\n000002")
    put(root / "ImageSets/val.txt", "000001")
    data = Data.open(root)
    assert data.manifest.rows("val")["sparse"].to_pylist() == ["training/velodyne/000001.bin"]
    assert (data.label(MOVING).kind, data.label(MOVING).train_frames, len(data.manifest.rows("test"))) == (
        "KITTI object",
        2,
        3,
    )
    with pytest.raises(DataError, match="consecutive frames"):
        data.require(MOVING)


def test_void_has_its_own_lists_cameras_and_poses(tmp_path):
    root, listed = tmp_path / "void_release", {"train": [], "test": []}
    for at, (scene, n) in enumerate((scene, n) for scene in ("desk", "stairs") for n in range(3)):
        folder, time = root / "void_150/data" / scene, f"1552097950.{n}672"
        maps = {"sparse_depth": thinned(at) / 8, "ground_truth": dense(at) / 8, "image": grey()}
        for role, content in (maps | {"validity_map": np.sign(thinned(at))}).items():
            put(folder / f"{role}/{time}.png", content)
        put(folder / f"absolute_pose/{time}.txt", "\n".join(map(line, ahead(n / 2))))
        put(folder / "K.txt", "50 0 32\n0 50 24\n0 0 1")
        if at != 2:
            listed["train" if scene == "desk" else "test"].append(
                f"data/void_150/data/{scene}/image/{time}.png"
            )
    for split, lines in listed.items():
        put(root / f"void_150/{split}_image.txt", "\n".join(lines))
    label = Data.open(root).label(MOVING)
    assert (label.kind, label.indoor, label.split, label.train_frames, label.scored_frames) == (
        "VOID",
        True,
        "test",
        2,
        3,
    )
    assert first_motion(root) == pytest.approx((0, 0, -0.5))
    shutil.copytree(root / "void_150", root / "void_500")
    with pytest.raises(DataError, match="several densities"):
        open_data(root)


def test_virtual_kitti_gives_a_scan_without_the_sky_and_keeps_a_scenes_variations_together(tmp_path):
    root, size = tmp_path / "vkitti", (94, 310)
    for scene, variation, camera, n in np.ndindex(2, 2, 2, 2):
        folder = root / f"Scene0{scene + 1}" / ("clone", "fog")[variation]
        codes = (100 * dense(4 * scene + 2 * camera + n, size)).astype(np.uint16)
        codes[:50, :100] = 65535
        put(folder / f"frames/depth/Camera_{camera}/depth_0000{n}.png", codes)
        put(folder / f"frames/rgb/Camera_{camera}/rgb_0000{n}.jpg", grey(size))
        put(folder / f"frames/forwardFlow/Camera_{camera}/flow_0000{n}.png", grey(size))
        keys = list(np.ndindex(2, 2))
        put(
            folder / "intrinsic.txt",
            "frame cameraID K\n" + "".join(f"{n} {c} 181 181 155 47\n" for n, c in keys),
        )
        put(
            folder / "extrinsic.txt",
            "frame cameraID r\n" + "".join(f"{n} {c} {line(ahead(-2 * n))} 0 0 0 1\n" for n, c in keys),
        )
    data = Data.open(root)
    assert drives_by_split(data.manifest) == {"train": ["Scene02"], "val": ["Scene01"]}
    assert (data.label(MOVING).kind, data.label(MOVING).scored_frames) == ("synthetic", 8)
    frames = data.validation(MOVING, build_cache=False)
    sparse_m, truth_m = frames.sparse_m(0, ALL, ALL), frames.truth_m(0, ALL, ALL)
    assert np.array_equal(truth_m[50:], dense(0, size)[50:]) and not truth_m[:50, :100].any()
    assert (
        np.array_equal(sparse_m, truth_m * (sparse_m > 0)) and 0 < (sparse_m > 0).sum() < (truth_m > 0).sum()
    )
    assert first_motion(root) == pytest.approx((0, 0, -2))


@pytest.mark.parametrize("folder", ["sparse/", ""])
@pytest.mark.parametrize(
    "stray",
    [
        "depth_0.png",
        "old/00001_depth.png",
        "val/2011_09_26_drive_0002_sync/proj_depth/velodyne_raw/image_02/0000000005.png",
        "Scene01/clone/frames/depth/Camera_0/depth_00000.png",
    ],
)
def test_a_stray_file_hides_no_frames(folder, stray, tmp_path):
    own = {f"{folder}{at}.png" for at in range(2)}
    for at, path in enumerate(own):
        put(tmp_path / "own" / path, thinned(at))
    put(tmp_path / "own" / stray, dense(size=(480, 640)))
    manifest = open_data(tmp_path / "own")
    assert manifest.layout == "folder" and own <= set(manifest.table["sparse"].to_pylist())


def test_nyu_is_known_by_its_dense_maps_as_well_as_its_names(tmp_path):
    size = (480, 640)
    for name, depth_m in (("nyu", dense(size=size) / 8), ("own", thinned(size=size) / 8)):
        depth = put(tmp_path / name / "depth/depth_7.png", depth_m, 1000)
        put(tmp_path / name / "rgb/rgb_7.jpg", grey(size))
        manifest = open_data(tmp_path / name)
        assert (manifest.layout, manifest.table["image"][0].as_py()) == (
            name.replace("own", "folder"),
            "rgb/rgb_7.jpg",
        )
    assert open_data(tmp_path / "nyu", Stated(layout="folder")).layout == "folder"
    depth = put(tmp_path / "pairs/00007_depth.png", dense(size=size) / 8, 1000)
    put(tmp_path / "pairs/00007_colors.png", photo(size=size))
    assert np.allclose(read_frame(depth).sparse_m, dense(size=size) / 8, atol=1e-3)
    assert np.array_equal(read_frame(depth).image, photo(size=size))


@pytest.fixture
def plugin(tmp_path):
    yield put(tmp_path / "rig.py", examples("layouts.md")[0])
    layouts.LAYOUTS.pop("rig", None)


@pytest.fixture
def rig(tmp_path):
    root = tmp_path / "rig"
    for at, (day, n) in enumerate((day, n) for day in ("monday", "tuesday") for n in range(3)):
        points_m = np.frombuffer(scan_for(thinned(at)), "<f4").reshape(-1, 4)[:, :3]
        put(root / f"{day}/scans/000{n}.xyz", "\n".join(map(line, 100 * points_m)))
        put(root / f"{day}/photos/000{n}.jpg", grey())
        put(root / f"{day}/survey/000{n}.png", np.where(np.eye(48, 64), 9.999, dense(at)), 1000)
        put(root / f"{day}/track.txt", "\n".join(line(ahead(3 * n)) for n in range(3)))
    pose = np.linalg.solve(CAMERA[:, :3], PROJECTION)
    put(
        root / "rig.yaml",
        json.dumps({"camera_matrix": CAMERA[:, :3].tolist(), "lidar_to_camera": pose.tolist()}),
    )
    return root


def test_the_documented_layout_serves_every_command(plugin, rig, tmp_path):
    flags = ("--plugin", plugin)
    assert "Layout rig" in dcae("data", "index", rig, *flags).stdout
    direct = scores("--model", "nearest", "--data", rig, "--split", "all", *flags)
    assert (direct["data"], direct["frames"]) == ("Our rig", 6) and direct["on_input_rmse_mm"] < 0.1
    dcae("predict", "--model", "nearest", "--input", rig, "--out", tmp_path / "out", *flags)
    from_files = scores("--pred", tmp_path / "out", "--truth", rig, *flags)
    assert from_files["rmse_mm"] == pytest.approx(direct["rmse_mm"], rel=1e-4)
    assert np.allclose(read_frame(rig / "monday/scans/0001.xyz").sparse_m, thinned(1), atol=1e-4)
    assert first_motion(rig) == pytest.approx((0, 0, -3))
    assert Data.open(rig).stored(tmp_path).open().manifest.digest == open_data(rig).digest
    del layouts.LAYOUTS["rig"]
    for given in (rig, rig / "manifest.parquet"):
        with pytest.raises(DataError, match="--plugin"):
            open_data(given)


@pytest.mark.parametrize(
    ("old", "new", "plane", "factor"),
    [
        ("/ 100)", "/ 50)", "sparse", 2),
        ("= 1000,", "= 500,", "truth", 2),
        ("(9999,", "(39750,", "truth", 39.5 / 39.75),
    ],
)
def test_no_pack_outlives_an_edit_to_its_layout(old, new, plane, factor, plugin, rig):
    def farthest_m():
        plugins.load(plugin)
        frames = Frames(open_data(rig), "train", [plane], build_cache=True)
        return getattr(frames, f"{plane}_m")(0, ALL, ALL).max()

    before_m = farthest_m()
    put(plugin, plugin.read_text().replace(old, new))
    assert farthest_m() == pytest.approx(factor * before_m, rel=0.01 if plane == "sparse" else 1e-6)


def test_a_layout_cannot_take_a_built_in_name():
    with pytest.raises(DataError, match="built-in 'kitti'"):
        layouts.register(type("Mine", (layouts.Layout,), {"name": "kitti"}))
    assert set(layouts.BUILT_IN) == set(layouts.LAYOUTS)


def test_a_scale_in_a_version_1_manifest_still_counts(tmp_path):
    root = shutil.copytree(Path(__file__).parent / "formats/v1/data", tmp_path / "data")
    table = pq.read_table(root / "manifest.parquet")
    header = json.loads(table.schema.metadata[b"dcae"]) | {"depth_scale": 300.0}
    pq.write_table(table.replace_schema_metadata({"dcae": json.dumps(header)}), root / "manifest.parquet")
    assert header["version"] == 1 and Manifest.read(root / "manifest.parquet").depth_scale == 300
    assert open_data(root).depth_scale == 300


def test_a_layout_that_derives_from_the_folder_needs_only_what_differs(tmp_path, monkeypatch):
    class Millimetres(layouts.Folder):
        name, depth_scale = "millimetres", 1000

    monkeypatch.setitem(layouts.LAYOUTS, Millimetres.name, Millimetres)
    assert np.array_equal(read_frame(put(tmp_path / "own/sparse/a.png", thinned(), 1000)).sparse_m, thinned())
    assert open_data(tmp_path / "own").depth_scale == 1000


def test_a_layout_of_ones_own_travels_to_the_workers(plugin, rig, tmp_path):
    def pending():
        plugins.load(plugin)
        return len(
            planned(rig, tmp_path / "out", {"only": {}}, {"budget.batch_size": 1}, name="train").pending()
        )

    flags = "--budget", "smoke", "--set", "method.width=4", "--set", "budget.batch_size=1"
    done = run(
        "dcae", "train", "--plugin", plugin, "--data", rig, "--out", tmp_path / "out", *flags, "--json"
    )
    [row], printed = rows_of(tmp_path / "out", "train"), json.loads(done.stdout)
    assert printed["rmse_mm"] == row["rmse_mm"] and "untrained" in done.stderr and "fill" in done.stderr
    assert (tmp_path / "out/model.safetensors").samefile(printed["checkpoint"])
    assert row["data"] == "Our rig" and "rig.py" in json.loads(row["provenance"])["plugin"]
    before = pending()
    plugin.write_text(plugin.read_text().replace("/ 100)", "/ 101)"))
    assert pending() > before


def test_new_poses_retrain_only_what_uses_them(plugin, rig, tmp_path):
    def ids():
        study = planned(rig, tmp_path / "out", {"single": {}, "merged": {"data.sweeps": 2}})
        return [cell.trial_id for cell in study.plan.trials]

    plugins.load(plugin)
    single, merged = ids()
    for day in ("monday", "tuesday"):
        put(rig / f"{day}/track.txt", "\n".join(line(ahead(2 * n)) for n in range(3)))
    assert single in (after := ids()) and merged not in after
