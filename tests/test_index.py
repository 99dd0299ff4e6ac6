import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dcae_core import presets
from dcae_platform.data.dataset import Data
from dcae_storage import codec
from dcae_storage.checks import examine
from dcae_storage.errors import DataError
from dcae_storage.index import open_data, store
from dcae_storage.manifest import FORMAT_VERSION, Manifest
from support import files_of, refusal, run

# Where each arrangement puts LiDAR, ground truth, images, calibration and the selection.
LAYOUTS = {
    "merged": ("", "", "raw/{date}", "raw/{date}", "depth_selection/val_selection_cropped"),
    "by archive": (
        "data_depth_velodyne",
        "data_depth_annotated",
        "data_rgb/{split}",
        "data_rgb/{date}",
        "data_depth_selection/depth_selection/val_selection_cropped",
    ),
    "in each drive": ("", "", "{split}", "{split}/{drive}", "depth_selection/val_selection_cropped"),
    "raw tree": (
        "data_depth_velodyne",
        "data_depth_annotated",
        "raw/{date}",
        "raw/{date}",
        "val_selection_cropped",
    ),
}


def arrange(streets, root, layout):
    def put(source, *parts):
        target = root.joinpath(*parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)

    for row in open_data(streets).table.to_pylist():
        drive, split, name = row["drive"], row["split"], f"{row['frame']:010d}"
        sparse, truth, images, calibration, selection = (
            folder.format(date=drive[:10], drive=drive, split=split) for folder in LAYOUTS[layout]
        )
        put(streets / row["sparse"], sparse, row["sparse"])
        put(streets / row["truth"], truth, row["truth"])
        put(streets / row["image"], images, drive, "image_02/data", f"{name}.png")
        put(next(streets.rglob("calib_cam_to_cam.txt")), calibration, "calib_cam_to_cam.txt")
        if split == "val":
            for role, word in {
                "sparse": "velodyne_raw",
                "truth": "groundtruth_depth",
                "image": "image",
            }.items():
                put(streets / row[role], selection, word, f"{drive}_{word}_{name}_image_02.png")
            (root / selection / "intrinsics").mkdir(exist_ok=True)
            (root / selection / f"intrinsics/{drive}_image_{name}_image_02.txt").write_text(
                "7 0 5 0 7 2 0 0 1"
            )
    return root


def test_the_four_layouts_give_one_manifest(streets, tmp_path):
    manifests = [open_data(arrange(streets, tmp_path / layout, layout)) for layout in LAYOUTS]
    assert len({manifest.digest for manifest in manifests}) == 1
    assert [len(manifests[0].rows(split)) for split in ("train", "val", "val_selection")] == [6, 3, 3]
    assert all(column.null_count == 0 for column in manifests[0].table.columns[:19])


def test_the_selection_alone_can_be_scored_but_not_trained_on(streets, tmp_path):
    data = Data.open(arrange(streets, tmp_path / "kitti", "raw tree") / "val_selection_cropped")
    assert len(data.validation(presets.named("ip-basic"), build_cache=False)) == 3
    with pytest.raises(DataError, match="no training frames"):
        data.require(presets.dcae())


def test_a_split_without_labels_gets_no_score(own_streets):
    test = own_streets / "test_depth_completion_anonymous/velodyne_raw"
    test.mkdir(parents=True)
    codec.write_depth(test / "0000000000.png", np.eye(30) * 20)
    assert len(open_data(own_streets).rows("test")) == 1
    with pytest.raises(DataError, match="no ground truth in its test split"):
        Data.open(own_streets, split="test")


def test_a_manifest_survives_a_move(own_streets, tmp_path):
    before = open_data(own_streets)
    store(before)
    moved = shutil.copytree(own_streets, tmp_path / "données déplacées")
    shutil.rmtree(own_streets)
    after = open_data(moved / "manifest.parquet")
    assert (after.root, after.digest) == (moved, before.digest)


def test_read_only_data_is_left_untouched(own_streets):
    own_streets.chmod(0o555)
    assert not store(open_data(own_streets)).is_relative_to(own_streets)
    own_streets.chmod(0o755)


def test_indexing_overwrites_no_other_file(own_streets, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(DataError, match="not a dcae manifest"):
        store(open_data(own_streets), tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_later_format_is_refused(own_streets):
    path = store(open_data(own_streets))
    table = pq.read_table(path)
    header = json.loads(table.schema.metadata[b"dcae"]) | {"version": FORMAT_VERSION + 1}
    pq.write_table(table.replace_schema_metadata({"dcae": json.dumps(header)}), path)
    with pytest.raises(DataError, match="Upgrade"):
        Manifest.read(path)


@pytest.mark.parametrize("through", ["", "manifest.parquet"])
def test_the_digest_follows_the_content_even_if_times_are_restored(own_streets, through):
    before = open_data(own_streets)
    store(before)
    path = files_of(own_streets, "data")[0]
    times, content = path.stat(), bytearray(path.read_bytes())
    os.utime(path)
    assert open_data(own_streets / through).digest == before.digest
    content[-20] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert open_data(own_streets / through).digest != before.digest


def test_clutter_links_and_jpegs(own_streets, tmp_path):
    image = files_of(own_streets, "data")[0]
    Image.open(image).save(image.with_suffix(".JPG"))
    image.unlink()
    (image.parent / f"._{image.name}").write_text("resource fork")
    (own_streets / "raw").rename(tmp_path / "elsewhere")
    (own_streets / "raw").symlink_to(tmp_path / "elsewhere")
    (own_streets / "loop").symlink_to(own_streets)
    images = open_data(own_streets).table["image"].to_pylist()
    assert len(images) == 9 and all(images) and images[0].endswith(".JPG")


def test_a_gap_is_reported_and_shifts_nothing(own_streets):
    files_of(own_streets, "data")[1].unlink()
    files_of(own_streets, "velodyne_raw")[3].unlink()
    for row in open_data(own_streets).table.to_pylist():
        assert {row[role][-14:] for role in ("sparse", "truth", "image") if row[role]} == {
            f"{row['frame']:010d}.png"
        }
    done = run("dcae", "data", "check", own_streets)
    assert "no image for 2000_01_01_drive_0001_sync (frame 0000000006)" in done.stdout
    assert "without a LiDAR map is left out: 2000_01_01_drive_0002_sync (1)" in done.stderr


def test_missing_images_stop_only_the_runs_that_need_them(own_streets):
    shutil.rmtree(own_streets / "raw/2000_01_01/2000_01_01_drive_0002_sync")
    data = Data.open(own_streets)
    data.require(presets.dcae().changed({"method.guidance.weight": 0}))
    with pytest.raises(DataError, match=r"drive_0002_sync \(all 3\)"):
        data.require(presets.dcae())


def test_unrectified_images_are_refused(own_streets):
    Image.new("RGB", (1392, 512)).save(files_of(own_streets, "data")[0])
    message = refusal("dcae", "data", "index", own_streets)
    assert all(part in message for part in ("1392x512", "304x88", "drive_0001_sync.zip"))


def test_an_unrectified_download_is_known_by_its_name(own_streets):
    drive = own_streets / "raw/2000_01_01/2000_01_01_drive_0001_sync"
    drive.rename(drive.with_name("2000_01_01_drive_0001_extract"))
    with pytest.raises(DataError, match="unrectified"):
        open_data(own_streets)


@pytest.mark.parametrize("saved_again", [False, True])
def test_ground_truth_as_input_is_refused(own_streets, saved_again):
    truth, sparse = files_of(own_streets, "groundtruth")[0], files_of(own_streets, "velodyne_raw")[0]
    if saved_again:
        Image.open(truth).save(sparse, compress_level=9)
    else:
        shutil.copy(truth, sparse)
    with pytest.raises(DataError, match="input equals its ground truth"):
        Data.open(own_streets)


def test_both_densities_are_reported(streets):
    train = examine(open_data(streets)).splits[0]
    assert 0.03 < train.input_density < 0.06 and train.truth_density > 0.5


@pytest.mark.parametrize("name", ["2000_01_01_drive_0003_sync", "2000_01_01_drive_0099_sync"])
def test_training_on_validation_frames_is_refused(own_streets, name):
    shutil.copytree(own_streets / "val/2000_01_01_drive_0003_sync", own_streets / "train" / name)
    with pytest.raises(DataError, match=f"overlap.*{name}"):
        Data.open(own_streets)


def test_millimetres_are_refused_until_the_scale_is_given(own_streets):
    expected_m = codec.read_depth_m(next(own_streets.glob("val/*0003*/*/velo*/*/*.png")))
    expected_m[expected_m > 65.534] = 0  # Saturated
    for path in own_streets.glob("*/*/proj_depth/*/*/*.png"):
        codec.write_depth(path, codec.read_depth_m(path), scale=1000)
    assert "--depth-scale" in refusal("dcae", "data", "index", own_streets)
    run("dcae", "data", "index", own_streets, "--depth-scale", 1000)
    frames = Data.open(own_streets).validation(presets.dcae(), build_cache=False)
    assert np.allclose(frames.sparse_m(0, slice(None), slice(None)), expected_m, atol=1e-3)


def test_check_finds_a_truncated_file(own_streets):
    path = files_of(own_streets, "data")[2]
    path.write_bytes(path.read_bytes()[:2000])
    assert str(path) in refusal("dcae", "data", "check", own_streets)


def test_the_sample_is_indexed_whole(kitti):
    manifest = open_data(kitti)
    counts = [
        len(manifest.rows("train")),
        len(manifest.rows("train", "truth")),
        len(manifest.rows("val_selection")),
    ]
    assert counts == [150, 24, 10]
    assert manifest.rows("train").select(["cx", "cy"]).to_pylist()[0] == {"cx": 609.5593, "cy": 172.854}
    assert not examine(manifest).faults
