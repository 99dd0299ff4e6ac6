"""The shipped dcae-plus, and what every method says where it knows nothing."""

import json
import runpy

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dcae_core import presets
from dcae_core.evidence import has_evidence
from dcae_core.layers.grid import Grid, Points
from dcae_core.layers.neighbours import UNIT_M, neighbours
from dcae_platform.data.dataset import Data
from dcae_platform.inference.export import to_onnx
from dcae_platform.model import load, read_checkpoint
from dcae_storage.scenes.rigs import rig_frame
from studies import dcae, planned, trained
from support import CHECKOUT, files_of

SENSORS = runpy.run_path(str(CHECKOUT / "benchmarks/sensors.py"))


@pytest.fixture(scope="module")
def model():
    return load("dcae-plus")


def scan(step=(5, 2), size=(120, 200)):
    """A road up to row 40, and a pole that stands above it."""
    depth_m = np.repeat(1200 / np.maximum(np.arange(size[0], dtype=np.float32) - 20, 1)[:, None], size[1], 1)
    depth_m[:40], depth_m[25:100, 60:66] = 0, 15
    sparse_m = np.zeros_like(depth_m)
    sparse_m[:: step[0], :: step[1]] = depth_m[:: step[0], :: step[1]]
    return sparse_m


def beats_ip_basic(model, maps):
    ours, theirs = (SENSORS["scored"](each, maps) for each in (model, load("ip-basic")))
    sure = ours.get("rmse_confident_90_mm") < ours.rmse_mm / 2
    return ours.rmse_mm < theirs.rmse_mm and ours.mae_mm < theirs.mae_mm and sure


def test_it_is_small_and_has_seen_no_real_frame(model):
    assert presets.SHIPPED["dcae-plus"].stat().st_size < 1e6 and list(model.notes) == ["simulated"]


def test_it_beats_ip_basic_on_rigs_that_it_never_saw(model):
    assert beats_ip_basic(model, [rig_frame(10**6 + number) for number in range(8)])


@pytest.fixture(scope="module")
def real(kitti):
    return Data.open(kitti, split="train")


@pytest.mark.parametrize("name", SENSORS["INPUTS"])
def test_it_beats_ip_basic_on_real_frames(model, real, name):
    changes, zoom = SENSORS["INPUTS"][name]
    config = model.config.untrained().changed({"budget.validation_frames": 3} | changes)
    maps = SENSORS["maps_of"](real.validation(config, build_cache=False), zoom)
    ours, theirs = (SENSORS["scored"](each, maps) for each in (model, load("ip-basic")))
    assert ours.rmse_mm < theirs.rmse_mm and ours.mae_mm < theirs.mae_mm


@pytest.mark.parametrize("name", ["dcae-plus", "ip-basic", "nearest"])
def test_the_sky_and_an_empty_frame_are_unknown_and_the_road_is_not(name):
    model, sparse_m = load(name), scan()
    depth_m = model(sparse_m)
    assert not depth_m[:18].any() and not depth_m[:33, 100:].any() and depth_m[41:].all()
    assert model(sparse_m, dense=True).all() and not model(0 * sparse_m).any()


@given(st.integers(0, 999), st.integers(1, 60), st.integers(1, 90), st.floats(0, 1))
def test_any_frame_gives_depth_near_its_points_range_and_each_point_has_evidence(
    model, seed, height, width, share
):
    rng = np.random.default_rng(seed)
    sparse_m = np.float32(rng.uniform(1, 90, (height, width)) * 10 ** rng.uniform(-2, 1))
    sparse_m *= rng.random(sparse_m.shape) < share**3
    completed, points_m = model.predict(sparse_m, dense=True), sparse_m[sparse_m > 0]
    assert has_evidence(torch.from_numpy(sparse_m)[None, None])[0, 0].numpy()[sparse_m > 0].all()
    assert 0 <= completed.confidence.min() <= completed.confidence.max() <= 1
    assert completed.depth_m.max() <= 1.36 * sparse_m.max()
    assert not len(points_m) or completed.depth_m.min() > 0.73 * points_m.min()


def test_each_block_finds_the_next_points_in_four_directions():
    sparse_m, pitch = torch.zeros(1, 1, 40, 40), torch.tensor([[2.0]])
    for (row, column), depth_m in {(4, 20): 5, (20, 2): 7, (36, 20): 11, (20, 30): 13}.items():
        sparse_m[..., row, column] = depth_m
    around = neighbours(Points.measured(sparse_m), Grid.covering(sparse_m, pitch, 0 * pitch))
    depths_m = UNIT_M * (around.base + around.differences)[0, 4:12:2, 5, 5].exp()
    assert depths_m.tolist() == pytest.approx([5, 7, 11, 13], rel=1e-4)
    assert around.down[0, [4, 8], 5, 5].tolist() == [-8.75, 7.25]


def test_its_graph_takes_any_density_and_any_bad_value(model):
    session = onnxruntime.InferenceSession(to_onnx(read_checkpoint("dcae-plus", None))[0])
    for sparse_m in (scan(), scan((20, 6), (301, 403)), 0 * scan()):
        expected = model.predict(sparse_m)
        sparse_m[1, 1:8:2] = np.nan, -1, np.inf, -np.inf
        depth_m, confidence = session.run(None, {"sparse_m": sparse_m[None, None]})
        assert np.allclose(depth_m, expected.depth_m, atol=2e-3)
        assert np.allclose(confidence, expected.confidence, atol=1e-3)


def test_the_commands_take_its_name(streets, tmp_path):
    file, written = files_of(streets, "velodyne_raw")[0], {}
    for folder, flags in {"known": [], "dense": ["--dense"]}.items():
        dcae(
            "predict",
            "--model",
            "dcae-plus",
            "--input",
            file,
            "--out",
            tmp_path / folder,
            "--confidence",
            *flags,
        )
        written[folder] = [
            np.asarray(Image.open(tmp_path / folder / part / file.name)) for part in ("", "confidence")
        ]
    (depth, confidence), (dense, _) = written.values()
    assert dense.all() and not depth[:10].any() and np.array_equal(depth > 0, confidence > 0)
    assert np.array_equal(depth[depth > 0], dense[depth > 0])
    assert json.loads(dcae("evaluate", "--model", "dcae-plus", "--data", streets, "--json"))["coverage"] == 1


def test_training_can_start_from_it(streets, tmp_path):
    variants = {"random": {}, "adapted": {"init": "dcae-plus"}}
    study = trained(planned(streets, tmp_path, variants, base=presets.dcae_plus()))
    random, adapted = (study.result(cell.trial_id).scores.mae_mm for cell in study.plan.trials)
    assert adapted < random
