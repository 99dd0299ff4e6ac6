import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from dcae_core import presets
from dcae_core.data.source import ALL
from dcae_platform.data.dataset import Data
from dcae_storage import codec
from dcae_storage.errors import DataError
from dcae_storage.frames import Frames
from dcae_storage.index import open_data
from dcae_storage.scenes.rooms import write_rooms
from support import SAMPLE


@pytest.fixture
def rooms(tmp_path):
    write_rooms(tmp_path / "rooms", train=2, test=1)
    return tmp_path / "rooms"


def as_h5(rooms, root, **changes):
    for depth in rooms.rglob("*_depth.png"):
        folder = root / "nyudepthv2" / ("train/room" if "train" in depth.parts[-3:] else "val/official")
        folder.mkdir(parents=True, exist_ok=True)
        rgb = np.asarray(Image.open(str(depth).replace("_depth.", "_colors."))).transpose(2, 0, 1)
        with h5py.File(folder / f"{depth.name[:5]}.h5", "w") as file:
            file.update({"rgb": rgb, "depth": codec.read_depth_m(depth, 1000)} | changes)
    return root


def planes(root, split="test", cached=False):
    frames = Frames(open_data(root), split, ["sparse", "truth", "rgb"], build_cache=cached)
    return [read(0, ALL, ALL) for read in (frames.sparse_m, frames.truth_m, frames.image)]


def test_a_frame_is_the_standard_crop_with_500_of_its_own_depths(rooms):
    stored_m = np.zeros((480, 640))
    stored_m[12:468, 16:624] = np.linspace(1, 5, 608)
    codec.write_depth(rooms / "test/rooms/00002_depth.png", stored_m, 1000)
    sparse_m, truth_m, image = planes(rooms)
    assert image.shape == (228, 304, 3) and truth_m.all()
    assert (truth_m.min(), truth_m.max()) == pytest.approx((1, 5), abs=0.01)
    assert np.count_nonzero(sparse_m) == 500 and np.array_equal(sparse_m, truth_m * (sparse_m > 0))


@pytest.mark.parametrize("split", ["train", "test"])
def test_h5_files_pairs_and_the_cache_give_the_same_frames_and_points(rooms, tmp_path, split):
    from_pairs = planes(rooms, split)
    for others in (planes(as_h5(rooms, tmp_path / "h5"), split), planes(rooms, split, cached=True)):
        assert all(map(np.array_equal, from_pairs, others, strict=False))


def test_pairs_go_by_number_under_either_naming(rooms):
    before, folder = planes(rooms), rooms / "test/rooms"
    (folder / "00002_depth.png").rename(folder / "sync_depth_00002.PNG")
    (folder / "00002_colors.png").rename(folder / "rgb_00002.png")
    shutil.copy(rooms / "train/rooms/00001_colors.png", folder / "rgb_00001.png")
    assert all(map(np.array_equal, before, planes(rooms), strict=False))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rgb": np.zeros((480, 640, 3), np.uint8)}, r"\(3, 480, 640\)"),
        ({"depth": np.full((480, 640), 3000.0)}, "implausible"),
    ],
)
def test_a_wrong_h5_file_is_named(rooms, tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        Data.open(as_h5(rooms, tmp_path / "h5", **changes))


def test_a_torn_h5_file_is_named(rooms, tmp_path):
    path = next(as_h5(rooms, tmp_path / "h5").rglob("*.h5"))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(DataError, match=f"{path.name} is not a whole h5"):
        Data.open(tmp_path / "h5")


def test_a_test_frame_among_the_training_frames_is_refused(rooms):
    shutil.copy(rooms / "test/rooms/00002_depth.png", rooms / "train/rooms/00009_depth.png")
    with pytest.raises(DataError, match="overlap"):
        Data.open(rooms)


def test_kitti_is_no_substitute(streets):
    with pytest.raises(DataError, match="for NYUv2"):
        Data.open_rooms(streets)


def test_real_test_frames_alone_get_synthetic_training_and_say_so(kitti):
    label = Data.open_rooms(SAMPLE.parent / "nyu").label(presets.dcae())
    assert (label.kind, label.scored_frames) == ("NYUv2 sample", 4)
    assert "synthetic training" in str(label) and "synthetic training" in label.columns()["data"]
