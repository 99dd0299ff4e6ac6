"""What a user's method can ask for, metrics of their own, and studies without a file."""

import sys

import numpy as np
import pytest
import torch

from dcae_core import methods, presets
from dcae_core.errors import UsageError
from dcae_core.layers.fill import pyramid_fill
from dcae_core.layers.warp import projection_between, warp
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform import plugins
from dcae_platform.cli.listing import described
from dcae_platform.data.dataset import Data
from dcae_platform.model import load
from dcae_platform.placement import Request
from dcae_platform.report.summary import summarise
from dcae_platform.run.preparation import prepare
from dcae_platform.study import Ablation
from dcae_storage.errors import DataError
from studies import BASE, VARIANTS, dcae, planned, tabled, trained
from support import CPU, examples

pytestmark = pytest.mark.usefixtures("blank_plots")

BLEND, _, MOVING = examples("own-method.md")
GROUND, _ = examples("tutorial.md")
POSED = MOVING.replace('("next",)', "KINDS\n    needs_poses: ClassVar[bool] = True")


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Loads a file that lies beside blend.py."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(methods.METHODS)
    (tmp_path / "blend.py").write_text(BLEND)

    def load_source(source):
        (tmp_path / "mine.py").write_text(source)
        return plugins.load(tmp_path / "mine.py")

    yield load_source
    sys.modules.pop("blend", None)
    for name in set(methods.METHODS) - before:
        del methods.METHODS[name]


def trainer_of(name, data, changes=()):
    config = presets.named(name).with_budget("smoke").changed({"data.hidden_share": 0.2, **dict(changes)})
    (data := Data.open(data)).require(config)
    return Trainer(config, frames := data.training(config, build_cache=False), frames, Workers(CPU))


def misalignment(batch, other, pose):
    depth_m = pyramid_fill(torch.maximum(batch.sparse_m, batch.target_m))
    warped, inside = warp(
        other.image / 255, depth_m, projection_between(batch.intrinsics, pose, other.intrinsics)
    )
    counted = inside * other.found[:, None, None, None]
    return float(((warped - batch.image / 255).abs() * counted).sum() / counted.sum() / 3)


def test_a_pose_aligns_the_other_frame_under_every_augmentation(plugin, kitti):
    plugin(POSED.replace("KINDS", "('previous', 'next')"))
    changes = {"data.zoom": 1.3, "data.rotation_deg": 4, "budget.batch_size": 6, "budget.crop_width": 512}
    batch = next(iter(trainer_of("moving", kitti, changes).batches(1)))
    still = torch.eye(3, 4).expand(6, 3, 4)
    for other in (batch.previous, batch.next):
        assert other.found.sum() >= 4 and batch.stereo is None
        assert (other.pose[other.found, 2, 3].median() < 0) == (other is batch.next)
        assert misalignment(batch, other, other.pose) < 0.5 * misalignment(batch, other, still)


def test_the_stereo_partner_is_the_other_camera(plugin, kitti, streets):
    plugin(POSED.replace("KINDS", "('stereo',)"))
    with pytest.raises(DataError, match="needs the stereo frame"):
        trainer_of("moving", streets)
    batch = next(iter(trainer_of("moving", kitti, {"budget.batch_size": 40}).batches(1)))
    other, still = batch.stereo, torch.eye(3, 4).expand(40, 3, 4)
    assert 3 <= other.found.sum() < 20 and torch.equal(other.image[~other.found], batch.image[~other.found])
    # KITTI's colour cameras are 0.53 to 0.54 m apart.
    assert torch.allclose(other.pose[other.found, :, 3].abs(), torch.tensor([0.535, 0, 0]), atol=0.04)
    assert misalignment(batch, other, other.pose) < 0.6 * misalignment(batch, other, still)


def test_a_method_owns_its_losses_and_its_pose_networks_rate(plugin, streets):
    plugin(MOVING)
    trainer = trainer_of("moving", streets, {"optimizer.warm_up": 0, "loss.smoothness_weight": 1})
    before = {name: each.detach().clone() for name, each in trainer.method.named_parameters()}
    losses = trainer.take_step(next(iter(trainer.batches(1))))
    assert {name.rpartition("/")[2] for name in losses} - {"total"} == {"depth", "colour"}
    # Adam's first step is as long as the rate.
    moved = {
        name: (each - before[name]).abs().max().item() for name, each in trainer.method.named_parameters()
    }
    assert moved["motion.2.bias"] == pytest.approx(0.5 * moved["weights"], rel=0.02)


def test_python_gives_the_confidence_and_asks_for_intrinsics(plugin, streets, tmp_path):
    plugin(GROUND)
    model = load(tabled(planned(streets, tmp_path, {"only": {}}, base=presets.named("ground"))).folder)
    sparse_m = np.float32(np.eye(40, 60) * 9 + np.eye(40, 60, 9) * 30)
    level, tilted = (model.predict(sparse_m, intrinsics=(50, 50, 30, cy)) for cy in (20, -400))
    assert level.confidence.shape == (40, 60) and not np.array_equal(level.confidence, tilted.confidence)
    with pytest.raises(UsageError, match="needs the intrinsics"):
        model(sparse_m)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("softmax(0)", "softmax(3)", r"(?s)IndexError.*mine\.py, line \d+: kernel ="),
        ("[window // 2] * 4", "[0] * 4", "gave a depth_m of shape"),
        ("return Prediction(", "return (", "must return a Prediction"),
        ("softmax(0)", "sqrt().log()", "not finite"),
    ],
)
def test_a_faulty_method_fails_while_the_study_is_planned(plugin, streets, tmp_path, old, new, message):
    plugin(BLEND.replace(old, new))
    with pytest.raises(UsageError, match=message):
        planned(streets, tmp_path, {"only": {}}, {"data.hidden_share": 0.2}, base=presets.named("blend"))


METRIC = """
def worst(predicted_m, truth_m):
    return 1000 * (((predicted_m - truth_m)[truth_m > 0].astype(float) ** 2).mean()) ** 0.5
"""


def test_a_metric_reaches_every_row_without_training_and_can_decide(plugin, streets, tmp_path):
    def scored(source, **options):
        metrics = [plugin(source).worst]
        study = Ablation("own", BASE, VARIANTS, references=["ip-basic"], metrics=metrics, **options)
        study = prepare(study.configured("smoke", {}), "smoke", 2, streets, tmp_path, Request())
        assert not any(map(study.needs_training, study.pending()))
        return summarise(tabled(study))

    plain = summarise(tabled(planned(streets, tmp_path, seeds=2)))
    for factor in (1, 3):
        rows = scored(METRIC.replace("1000", f"{factor}000"), objective="worst", maximise=True)
        for row, before in zip(rows, plain, strict=True):
            assert row.of("rmse_mm") == before.of("rmse_mm")
            assert row.of("worst").mean == pytest.approx(factor * row.of("rmse_mm").mean)
        assert rows[1].comparison.change.mean == pytest.approx(
            factor * plain[1].comparison.change.mean, abs=0.01
        )
    errors = {row.first.variant: max(each.rmse_mm for each in row.scores.values()) for row in plain[:2]}
    assert bool(load(tmp_path / "own").config.method.guidance.weight) == (
        max(errors, key=errors.get) == "guided"
    )


def test_vary_and_run_find_the_trials_of_a_declared_study(streets, tmp_path):
    variants = {"L2": {"loss.depth_norm": 2}, "L1": {"loss.depth_norm": 1}}
    study, changes = Ablation("norms", presets.dcae(), variants), {"method.width": 4}
    trained(prepare(study.configured("smoke", changes), "smoke", 1, streets, tmp_path, Request()))
    finished = study.run(streets, tmp_path, budget="smoke", seeds=1, changes=changes)
    assert list(finished.summary.variant[:2]) == ["L2", "L1"] and "<iframe" in finished._repr_html_()
    flags = "--budget", "smoke", "--seeds", 1, "--set", "method.width=4", "--data", streets, "--out", tmp_path
    listed = dcae("sweep", "--method", "dcae", "--vary", "loss.depth_norm=2,1,huber", *flags, "--dry-run")
    assert "3 trials, 1 to run" in listed and all(key in listed for key in finished.trials.trial_id)
    with pytest.raises(UsageError, match="Did you mean 'seeds'"):
        study.run(streets, tmp_path, seed=1)


@pytest.mark.parametrize("name", presets.names())
def test_every_setting_has_a_meaning(name):
    rows = {key: meaning for key, _, meaning in described(presets.named(name))}
    assert rows.keys() == presets.named(name).flat().keys() - {"method.name"}
    assert [key for key, meaning in rows.items() if not meaning.partition("One of")[0]] == []
    assert ("evaluation.latent" in rows) == (presets.named(name).method.name == "autoencoder")
