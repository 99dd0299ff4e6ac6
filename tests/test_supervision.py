"""Targets and augmentation, and tables that keep kinds of supervision apart."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch

from dcae_core import presets
from dcae_core.data import colours
from dcae_core.data.batches import TrainingBatches
from dcae_core.errors import UsageError
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_platform.run.runner import run_study
from dcae_platform.study import Ablation
from dcae_storage.errors import DataError
from studies import planned_sweep, trained
from support import CPU, SWEEP, files_of, rows_of, small

pytestmark = pytest.mark.usefixtures("blank_plots")

KINDS = {
    "ground truth": {"data.target": "truth"},
    "input points": {},
    "hidden points": {"data.hidden_share": 0.2},
    "photometric": {"data.target": "none", "loss.photometric_weight": 0.1},
}
PLAIN = {"data.target": "points", "data.hidden_share": 0, "budget.steps": 1, "budget.batch_size": 2}


def first_batch(data, config):
    return TrainingBatches(data.training(config, build_cache=False), config, range(2))[0]


@pytest.mark.parametrize("name", ["dcae", "s2d", "nlspn", "cspn", "ir", "sparse-convs", "nconv"])
def test_any_network_takes_any_supervision(name, streets):
    data, gradients = Data.open(streets), set()
    for kind, changes in KINDS.items():
        config = small(name).changed(PLAIN | changes)
        if kind == "input points" and config.method.copies_points:
            with pytest.raises(UsageError, match="cannot learn from them"):
                Ablation("copying", config, {"all": {}}).expand(1)
            config = config.changed({"method.keep_points": False})
        trainer = Trainer(config, None, None, Workers(CPU))
        losses = trainer.take_step(first_batch(data, config))
        assert config.supervision == kind
        assert losses["loss/photometric" if kind == "photometric" else "loss/depth"] > 0
        gradients.add(sum(parameter.grad.abs().sum().item() for parameter in trainer.method.parameters()))
    assert len(gradients) == 4 and all(0 < total < np.inf for total in gradients)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.target": "none"}, "nothing to learn"),
        ({"data.drawn_points": 500}, "data.target=truth"),
        ({"data.image": "other", "loss.photometric_weight": 1}, "data.image=own"),
    ],
)
def test_supervision_that_makes_no_sense_is_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        presets.dcae().changed(changes)


def test_a_supervised_run_leaves_out_frames_without_truth_and_says_so(own_streets):
    config, truths = presets.nconv(), files_of(own_streets, "groundtruth")
    for path in truths[2:]:
        path.unlink()
    data = Data.open(own_streets)
    assert len(data.training(config, build_cache=False)) == data.label(config).train_frames == 2
    assert "2 of 6" in data.left_out(config) and "drive_0002_sync (all 3)" in data.left_out(config)
    assert data.left_out(presets.dcae()) == ""
    for path in truths[:2]:
        path.unlink()
    with pytest.raises(DataError, match="data_depth_annotated"):
        Data.open(own_streets).require(config)


def test_batch_norms_keep_their_statistics_once_frozen(streets):
    config = presets.named("s2d-small").with_budget("smoke").changed({"optimizer.freeze_norms_at": 0.5})
    trainer, batch = Trainer(config, None, None, Workers(CPU)), first_batch(Data.open(streets), config)
    means = []
    for _ in range(4):
        trainer.take_step(batch)
        means.append(trainer.method.last[1].running_mean.sum().item())
    assert means[0] != means[1] == means[2] == means[3]


def test_nyu_training_draws_500_new_points_from_the_augmented_truth():
    config, data = presets.nlspn_nyu().with_budget("paper"), Data.open_rooms(None)
    batch = first_batch(data, config)
    points = batch.sparse_m > 0
    assert points.sum((1, 2, 3)).tolist() == [500, 500] and batch.sparse_m.shape[2:] == (228, 304)
    assert torch.equal(batch.sparse_m[points], batch.target_m[points])


def test_colour_jitter_is_brightness_contrast_and_saturation():
    image = np.array([[[100, 50, 10], [20, 60, 200]]], np.uint8)
    grey = image @ colours.LUMA

    def jittered(*factors):
        return colours.recoloured(image, colours.jitter_matrix(image, *factors))

    assert np.array_equal(jittered(1, 1, 1), image) and np.array_equal(jittered(0.5, 1, 1), image // 2)
    assert np.abs(jittered(1, 0, 1) - grey.mean()).max() <= 0.5
    assert np.abs(jittered(1, 1, 0) - grey[..., None]).max() <= 0.5


def test_set_reaches_each_preset_that_has_the_setting():
    study = runpy.run_path(str(SWEEP.with_stem("compare_methods")))["study"]
    runs = study.configured("quick", {"method.narrowing": 8, "seed": 4}).expand(1)
    configs = {run.variant: run.config for run in runs if not run.reference}
    assert {name for name in configs if configs[name].flat().get("method.narrowing") == 8} >= {
        "s2d",
        "nlspn",
        "ir",
    }
    assert {config.seed for config in configs.values()} == {4} and configs[
        "s2d"
    ].optimizer.learning_rate == 1e-5
    with pytest.raises(UsageError, match="Unknown setting"):
        study.configured("quick", {"method.narowing": 8})


def test_nothing_downloads_unless_it_is_named():
    study = runpy.run_path(str(SWEEP.with_stem("s2d_architecture")))["study"]
    assert not any(run.config.method.imagenet_weights for run in study.expand(1))
    assert study.only(["d, full width, pretrained"]).expand(1)[-1].config.method.imagenet_weights


def test_compare_methods_ranks_only_like_with_like(own_streets, tmp_path, capsys):
    files_of(own_streets, "groundtruth")[0].unlink()
    names = ["dcae-paper", "ir", "s2d-self", "nconv", "sparse-convs"]
    study = planned_sweep(
        "compare_methods",
        own_streets,
        tmp_path,
        seeds=2,
        variants=names,
        small=True,
        changes={"budget.steps": 1, "budget.batch_size": 1, "budget.validation_frames": 1},
    )
    run_study(trained(study))
    assert "5 of 6 training frames" in capsys.readouterr().err
    rows = {row["variant"]: row for row in rows_of(tmp_path, "compare_methods")}
    assert (rows["s2d-self-small"]["supervision"], rows["s2d-self-small"]["inputs"]) == (
        "input points + photometric",
        "grey + depth",
    )

    table = pd.read_csv(tmp_path / "compare_methods/table.csv").set_index("variant")
    assert table["baseline"].dropna().to_dict() == {"ir-small": "dcae-paper", "nconv": "sparse-convs"}
    assert table.loc["nconv", "parameters"] == 481 and (table["latency_ms"] > 0).all()
    page = (tmp_path / "compare_methods/report.html").read_text()
    assert "published only" in page and "Trained on ground truth: sparse-convs, nconv" in page
    assert "scoring only" not in page
