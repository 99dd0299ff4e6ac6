import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from dcae_storage import calibration, codec
from dcae_storage.errors import DataError


@given(depth_m=arrays(np.float32, (3, 4), elements=st.floats(0.0078125, 255, width=32)))
def test_depth_survives_a_round_trip(depth_m, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "round.png"
    codec.write_depth(path, depth_m)
    assert np.abs(codec.read_depth_m(path) - depth_m).max() <= 0.5 / 256


def test_odd_depths_never_wrap(tmp_path):
    codec.write_depth(tmp_path / "d.png", np.array([[np.nan, np.inf, -1, 0, 1e-4, 300, 1]]))
    assert codec.read_codes(tmp_path / "d.png").tolist() == [[0, 0, 0, 0, 1, 65535, 256]]


def test_a_frame_wholly_under_one_metre_loads(tmp_path):
    Image.fromarray(np.full((2, 2), 128, np.uint16)).save(tmp_path / "d.png")
    assert codec.read_depth_m(tmp_path / "d.png").tolist() == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(("mode", "named"), [("L", "8-bit"), ("RGB", "colourised"), ("P", "colourised")])
def test_pictures_of_depth_are_refused(tmp_path, mode, named):
    Image.new(mode, (4, 4)).save(tmp_path / "d.png")
    with pytest.raises(DataError, match=named):
        codec.read_size(tmp_path / "d.png", depth=True)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_images_of_any_mode_load(tmp_path, mode):
    Image.new("RGB", (3, 2), (102, 102, 102)).convert(mode).save(tmp_path / "i.png")
    assert np.array_equal(codec.read_image(tmp_path / "i.png", "RGB"), np.full((2, 3, 3), 102))


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    Image.new("1", (8000, 8000)).save(tmp_path / "i.png")
    with pytest.raises(DataError, match="limit"):
        codec.read_size(tmp_path / "i.png", depth=False)


@given(
    values=st.tuples(*[st.floats(1, 5000)] * 4),
    gap=st.sampled_from([" ", "\t", ", ", ";", "  "]),
    line_end=st.sampled_from([" ", "\n", "\r\n", "\n\n"]),
    start=st.sampled_from(["", "\ufeff", "# camera 2\n"]),
)
def test_a_matrix_reads_alike_however_it_was_typed(values, gap, line_end, start, tmp_path_factory):
    fx, fy, cx, cy = values
    rows = [gap.join(map(repr, row)) for row in ([fx, 0, cx], [0, fy, cy], [0, 0, 1])]
    path = tmp_path_factory.getbasetemp() / "k.txt"
    path.write_bytes((start + line_end.join(rows) + line_end).encode())
    assert calibration.read_matrix(path) == values


@pytest.mark.parametrize(
    "text",
    ["", "721,5 0 596,5 0 721,5 149,8 0 0 1", "721 0 0 0 721 0 596 149 1", "nan 0 1 0 1 1 0 0 1", "fx"],
)
def test_a_doubtful_matrix_is_refused(tmp_path, text):
    (tmp_path / "k.txt").write_text(text)
    with pytest.raises(DataError, match=r"k\.txt"):
        calibration.read_matrix(tmp_path / "k.txt")


def test_the_rectified_camera_is_read(tmp_path):
    path = tmp_path / "calib_cam_to_cam.txt"
    path.write_text(
        "calib_time: 1-Jan-2000 10:00\nK_02: 9 0 6 0 9 2 0 0 1\nP_rect_02: 7 0 5 44 0 8 1 2 0 0 1 3\n"
    )
    assert calibration.read_rectified(path, 2) == (7, 8, 5, 1)
    with pytest.raises(DataError, match="P_rect_03"):
        calibration.read_rectified(path, 3)
