"""Thinned inputs and held-out points."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcae_core import presets
from dcae_core.data.beams import beam_numbers
from dcae_core.data.source import ALL
from dcae_platform.data.dataset import Data
from dcae_storage.errors import DataError
from support import files_of

INTRINSICS = np.array([721.5, 721.5, 600, 150])


def inputs(root, **evaluation):
    config = presets.dcae().changed({f"evaluation.{key}": value for key, value in evaluation.items()})
    frames = Data.open(root).validation(config, build_cache=False)
    return [frames.sparse_m(index, ALL, ALL) for index in range(len(frames))]


@given(
    st.floats(-0.015, 0.015), st.floats(-0.015, 0.015), st.floats(0.05, 0.3), st.sampled_from([0.06, -0.47])
)
def test_beams_are_recovered_from_a_tilted_sensor(roll, pitch, height_m, sideways_m):
    beam, azimuth = np.meshgrid(np.arange(24), np.radians(np.arange(-30, 30, 0.4)))
    below = np.radians(0.4 * beam - 2)
    range_m = 22 + 12 * np.sin(9 * azimuth + beam)
    x, y, z = range_m * np.sin(azimuth), range_m * np.tan(below), range_m * np.cos(azimuth)
    x, y, z = x + sideways_m, y + roll * x + pitch * z - height_m, z - 0.27
    pixels = np.rint([721.5 * y / z + 150, 721.5 * x / z + 600]).astype(int)
    sparse_m, beams = np.zeros((2, 352, 1216), np.float32)
    sparse_m[*pixels], beams[*pixels] = z, beam
    assert np.mean(beam_numbers(sparse_m, INTRINSICS) == beams[sparse_m > 0]) > 0.99


@pytest.mark.parametrize("points", [0, 1])
def test_next_to_no_points_have_beams_too(points):
    sparse_m = np.zeros((9, 9), np.float32)
    sparse_m[:points, 0] = 5
    assert beam_numbers(sparse_m, INTRINSICS).tolist() == [0] * points


def test_real_scans_keep_a_half_and_a_quarter_of_their_lines(kitti):
    for whole, half, quarter in zip(
        *(inputs(kitti, scan_lines=lines) for lines in (64, 32, 16)), strict=True
    ):
        shares = [np.count_nonzero(part) / np.count_nonzero(whole) for part in (half, quarter)]
        assert shares == pytest.approx([0.5, 0.25], abs=0.02) and (half[quarter > 0] > 0).all()


def test_fewer_points_are_a_fixed_subset_of_more(streets):
    whole, half, tenth, again = (inputs(streets, kept_share=share)[0] for share in (1, 0.5, 0.1, 0.1))
    assert np.count_nonzero(half) / np.count_nonzero(whole) == pytest.approx(0.5, abs=0.05)
    assert np.array_equal(tenth, again) and np.array_equal(tenth, half * (tenth > 0))


def test_scan_lines_without_intrinsics_are_refused(own_streets):
    next(own_streets.rglob("calib_cam_to_cam.txt")).unlink()
    with pytest.raises(DataError, match="needs intrinsics"):
        Data.open(own_streets).require(presets.dcae().changed({"evaluation.scan_lines": 16}))


@pytest.mark.parametrize(("drives", "counts"), [(2, (3, 3)), (1, (2, 1))])
def test_selection_uses_neither_training_frames_nor_labels(own_streets, drives, counts):
    if drives == 1:
        shutil.rmtree(min((own_streets / "train").iterdir()))
    data = Data.open(own_streets).for_selection("points")
    for path in (*files_of(own_streets, "groundtruth"), *(own_streets / "val").rglob("*.png")):
        path.unlink()
    train, held_out = (part(presets.dcae(), build_cache=False) for part in (data.training, data.validation))
    names = [{frames.name(index) for index in range(len(frames))} for frames in (train, held_out)]
    assert tuple(map(len, names)) == counts and not names[0] & names[1]
    given_m, truth_m = held_out.sparse_m(0, ALL, ALL), held_out.truth_m(0, ALL, ALL)
    assert not (given_m * truth_m).any() and 0.1 < np.count_nonzero(truth_m) / np.count_nonzero(given_m) < 0.3
