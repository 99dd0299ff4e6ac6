import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from dcae_storage import codec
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
