"""The losses between frames, the pose network, and the methods that bring them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dcae_core import methods, presets
from dcae_core.batch import OtherFrame
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import LossConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.errors import UsageError
from dcae_core.layers import photometric, pose
from dcae_core.trainer import Trainer
from dcae_core.view_losses import ViewLosses
from dcae_core.workers import Workers
from dcae_platform.api import Flags, plan_study
from dcae_platform.data.dataset import Data
from dcae_platform.model import read_checkpoint
from dcae_platform.run.runner import run_study
from dcae_platform.search import Range, Search
from dcae_platform.study import Ablation
from dcae_storage.errors import DataError
from studies import trained
from support import CPU, batch_of, small

pytestmark = pytest.mark.usefixtures("blank_plots")

WALL_M, SHIFT = 16.0, 4


@pytest.mark.parametrize(
    ("name", "changes", "count"),
    [
        ("voiced", {}, 9_971_889),
        ("voiced", {"vgg": 8}, 6_652_849),
        ("scafffusion", {}, 7_844_727),
        ("scafffusion", {"stage": "scaffnet"}, 1_485_765),
        ("kbnet", {}, 6_957_780 - 192 * 384 * 9),  # Less the released code's convolution that feeds nothing
        ("adnn", {}, 8_779),
    ],
)
def test_the_sizes_are_those_of_the_released_code(name, changes, count):
    assert methods.build(presets.named(name).method.changed(changes)).parameter_count() == count


def before_a_wall(kinds):
    """Each other camera stands a metre to the right, and sees the wall 4 pixels further left."""
    batch, moved = batch_of(colours=3), torch.eye(3, 4).repeat(2, 1, 1)
    moved[:, 0, 3] = -SHIFT * WALL_M / batch.intrinsics[0, 0]
    other = OtherFrame(
        torch.ones(2) > 0, batch.sparse_m, batch.intrinsics, batch.image.roll(-SHIFT, 3), moved
    )
    return replace(batch, **dict.fromkeys(kinds, other))


@pytest.mark.parametrize("other_frames", ["neighbours", "stereo"])
def test_the_true_depth_has_the_least_loss_summed_over_colours_and_frames(other_frames):
    config = LossConfig(colour_weight=1, structure_weight=1, other_frames=other_frames)
    batch, wall_m = before_a_wall(config.views), torch.full((2, 1, 48, 64), WALL_M)
    right, wrong = (ViewLosses(config)(depth_m, batch)[0] for depth_m in (wall_m, 2 * wall_m))
    assert right["colour"] < 1e-4 and right["structure"] < 0.02 * wrong["structure"]
    # Two uniform numbers in 0-1 lie a third apart.
    assert wrong["colour"].item() == pytest.approx(len(config.views) * 3 / 3, rel=0.03)


def test_a_frame_that_is_not_there_adds_nothing():
    batch = before_a_wall(["stereo"])
    batch = replace(batch, stereo=replace(batch.stereo, found=torch.zeros(2) > 0))
    terms, watched = ViewLosses(presets.ddp_stereo().loss)(torch.ones(2, 1, 48, 64), batch)
    assert [*terms.values(), *watched.values()] == [0, 0, 0]


def test_ssim_follows_its_definition():
    first, second = torch.rand(2, 1, 1, 3, 3, generator=torch.Generator().manual_seed(0))
    (a, b), spread = (first.mean(), second.mean()), np.cov(first.flatten(), second.flatten(), bias=True)
    ssim = (2 * a * b + 1e-4) * (2 * spread[0, 1] + 9e-4) / ((a * a + b * b + 1e-4) * (spread.trace() + 9e-4))
    assert photometric.structure_errors(first, second).numpy() == pytest.approx(float(1 - ssim) / 2, abs=1e-5)


def test_a_depth_edge_costs_less_on_an_edge_of_the_image():
    step = (torch.arange(5) > 2).float().expand(1, 1, 4, 5)
    costs = [
        photometric.edge_aware_smoothness(8 * step, image.expand(1, 3, 4, 5)) for image in (0 * step, step)
    ]
    assert costs == pytest.approx([2, 2 / np.e])


@given(st.lists(st.floats(-3, 3, width=32), min_size=6, max_size=6), st.sampled_from([1, 1e-4]))
def test_a_pose_is_rigid_and_its_inverse_undoes_it(values, size):
    turn, shift = (size * torch.tensor([values])).split(3, dim=1)
    matrix = pose.rotation(turn)
    assert matrix.numpy() == pytest.approx(Rotation.from_rotvec(turn).as_matrix(), abs=1e-5)
    there = torch.cat([matrix, shift[..., None]], 2)
    expected = np.linalg.inv(np.vstack([there[0], (0, 0, 0, 1)]))[:3]
    assert pose.inverse(there)[0].numpy() == pytest.approx(expected, abs=1e-5)


def test_any_method_learns_a_pose_and_resumes_with_it(tmp_path):
    changes = {"loss.colour_weight": 1, "loss.poses": "learned", "budget.steps": 40, "budget.validations": 0}
    config = presets.nconv().changed(changes | {"optimizer.learning_rate": 0.001})
    waves = (127 + 100 * (torch.arange(64) * torch.pi / 16).sin()).byte().expand(2, 3, 48, 64)
    batch = before_a_wall([])
    before, after = (
        OtherFrame(torch.ones(2) > 0, batch.sparse_m, batch.intrinsics, waves.roll(shift, 3))
        for shift in (SHIFT, -SHIFT)
    )
    points_m = torch.full_like(batch.sparse_m, WALL_M)
    batch = replace(batch, sparse_m=points_m, target_m=points_m, image=waves, previous=before, next=after)
    first, second = (Trainer(config, None, None, Workers(CPU)) for _ in range(2))
    losses = [first.take_step(batch)["loss/colour"] for _ in range(38)]
    assert losses[-1] < 0.4 * losses[0] and first.method.parameter_count() == 481
    (tmp_path / "resume").write_bytes(first.checkpoint().to_bytes())
    second.resume(Checkpoint.read(tmp_path / "resume"))
    assert all(first.take_step(batch) == second.take_step(batch) for _ in range(2))


def test_thinning_spares_the_target_and_half_of_the_crops(streets):
    config = presets.named("kbnet").changed({"budget.batch_size": 24, "data.drop_outliers": False})
    batch = TrainingBatches(Data.open(streets).training(config, build_cache=True), config, range(24))[0]
    kept = batch.sparse_m.count_nonzero((1, 2, 3)) / batch.target_m.count_nonzero((1, 2, 3))
    assert 6 <= (kept == 1).sum() <= 18 and kept[kept < 1].mean().item() == pytest.approx(0.35, abs=0.02)


def test_the_prior_term_counts_only_where_the_prior_explains_the_images_better():
    config = small("scafffusion")
    method, batch = methods.build(config.method), before_a_wall(["previous"])
    prediction = method(batch.sparse_m, batch.image)

    def term(depth_m, prior_m):
        ones = torch.ones_like(batch.sparse_m)
        return method.extra_losses(
            replace(prediction, depth_m=depth_m * ones, maps={"prior": prior_m * ones}), batch
        )

    assert term(WALL_M + 0.5, WALL_M)["prior"].item() == pytest.approx(0.1 * 0.5 * 60 / 64, rel=0.02)
    assert term(WALL_M, WALL_M + 0.5)["prior"] < 1e-4
    assert term(2 * WALL_M, WALL_M)["prior"] == 0  # The images are too far apart to judge by.


@pytest.mark.parametrize(("name", "part"), [("scafffusion", "scaffnet."), ("ddp", "prior.")])
def test_a_first_stage_is_trained_on_simulated_truth_and_then_frozen(
    name, part, streets, tmp_path, monkeypatch
):
    monkeypatch.setattr("dcae_storage.scenes.built_in", lambda *_: streets)
    study = Ablation("two", presets.dcae(), {name: small(name)}, references=())
    prepared = plan_study(study, str(streets), str(tmp_path), Flags(budget="smoke", seeds=1))
    [stage] = prepared.stages
    trained(stage)
    run_study(trained(prepared))
    first, second = (
        read_checkpoint(str(each.folder(each.plan.trials[0].trial_id).model), None)
        for each in (stage, prepared)
    )
    assert (first.config.supervision, first.config.data.hidden_share) == ("ground truth", 0)
    assert second.config.supervision.endswith("simulated depth") and second.config.data.target == "points"
    assert all(
        key.startswith(part) and torch.equal(value, second.weights[key])
        for key, value in first.weights.items()
    )
    page = (tmp_path / "two/table.md").read_text()
    assert ("Reconstructed by us" in page) == (name == "ddp")


def test_what_a_method_cannot_learn_from_is_refused(streets):
    data = Data.open(streets)
    with pytest.raises(DataError, match="Add the second camera"):
        data.require(presets.ddp_stereo())
    with pytest.raises(UsageError, match=r"nothing nearer than 1\.5 m"):
        replace(data, near=True).require(presets.voiced())
    replace(data, near=True).require(presets.voiced().changed({"method.nearest_m": 0.1}))
    search = Search("s", small("ddp"), {"optimizer.learning_rate": Range(1e-4, 1e-2)})
    with pytest.raises(UsageError, match="first stage"):
        plan_study(search, str(streets), None, Flags(budget="smoke"), dry_run=True)
