"""Starting from checkpoints and stages, rows that were trained elsewhere, and a table on other data."""

import shutil
from dataclasses import replace

import pytest
import torch

from dcae_core import presets
from dcae_core.errors import UsageError
from dcae_core.layers.fill import pyramid_fill
from dcae_platform.inference.score_model import score_model
from dcae_platform.model import load
from dcae_platform.placement import Request
from dcae_platform.report.gallery import gallery
from dcae_platform.report.summary import summarise
from dcae_platform.run.preparation import prepare
from dcae_platform.run.rescoring import prepare_rescoring
from dcae_platform.run.worst_frames import draw_worst_frames
from dcae_platform.search import Choice, Search
from dcae_platform.search.runner import prepare_search
from dcae_platform.study import Ablation, Frozen, Predictions, Stage, TorchModule
from dcae_storage.errors import DataError
from dcae_storage.scenes import Streets, write_streets
from studies import BASE, dcae, planned, tabled, to_train

pytestmark = pytest.mark.usefixtures("blank_plots")


class Filling(torch.nn.Module):
    def __init__(self, factor=1.0):
        super().__init__()
        self.factor = factor

    def forward(self, sparse_m):
        return self.factor * pyramid_fill(sparse_m)


def scores_of(results):
    return {cell.variant: results.by_trial[cell.trial_id].scores for cell in results.plan.cells}


def with_rows(data, out, *rows):
    study = Ablation("rows", BASE, {"guided": {}}, references=rows).configured("smoke", {})
    return prepare(study, "smoke", 1, data, out, Request())


@pytest.fixture(scope="module")
def first(streets, tmp_path_factory):
    return tabled(planned(streets, tmp_path_factory.mktemp("first"), {"guided": {}}))


@pytest.fixture(scope="module")
def checkpoint(first):
    return first.out / first.checkpoint(first.plan.trials[0])


@pytest.fixture(scope="module")
def later_streets(tmp_path_factory):
    """Trains on the drives that `streets` scores, and scores further ones."""
    root = tmp_path_factory.mktemp("data") / "later"
    write_streets(root, Streets(train_drives=5, train_frames=1, val_drives=2, val_frames=1, shrink=4))
    return root


def test_a_start_counts_by_its_content_and_is_scored_as_it_was(first, checkpoint, streets, tmp_path):
    def tuned(path):
        return planned(streets, tmp_path / "out", {"tuned": {}}, {"init": str(path)})

    copy = shutil.copy(checkpoint, tmp_path / "copy.safetensors")
    results = tabled(tuned(copy))
    assert (
        scores_of(results)["before fine-tuning"] == scores_of(first)["guided"] != scores_of(results)["tuned"]
    )
    assert to_train(tuned(checkpoint)) == []
    shutil.copy(results.out / results.checkpoint(results.plan.trials[0]), copy)
    assert to_train(tuned(copy)) == ["tuned"]


def test_a_start_that_does_not_fit_is_refused(checkpoint, streets, tmp_path):
    with pytest.raises(UsageError, match=r"method\.width=4"):
        planned(streets, tmp_path, {"wide": {"method.width": 8}}, {"init": str(checkpoint)})


def test_frames_that_a_start_has_seen_are_never_scored(streets, later_streets, tmp_path):
    start = tabled(planned(later_streets, tmp_path, {"guided": {}}, name="start")).folder
    with pytest.raises(UsageError, match="overlap"):
        planned(streets, tmp_path, {"tuned": {}}, {"init": str(start)})
    with pytest.raises(UsageError, match="overlap"):
        planned(streets, tmp_path, {"tuned": {"init": Stage("first", later_streets)}})
    with pytest.raises(UsageError, match="overlap"):
        with_rows(streets, tmp_path, Frozen("frozen", start))
    search = Search("s", BASE.changed({"init": str(start)}), {"loss.depth_norm": Choice([1, 2])})
    with pytest.raises(UsageError, match="that a search selects on"):
        prepare_search(search, "smoke", 2, 1, False, later_streets, tmp_path, Request())

    fewer = shutil.copytree(later_streets, tmp_path / "fewer", ignore=shutil.ignore_patterns("manifest*"))
    for drive in sorted((fewer / "train").iterdir())[2:]:
        shutil.rmtree(drive)
    tuned = load(tabled(planned(fewer, tmp_path, {"tuned": {}}, {"init": str(start)})).folder)
    assert len(score_model(replace(tuned, notes={**tuned.notes, "init": {}}), streets, None)[0]) == 3
    with pytest.raises(UsageError, match="overlap"):
        score_model(tuned, streets, None)


def test_variants_share_a_stage(first, streets, tmp_path):
    stage = Stage("first", streets)
    variants = {"tuned": {"init": stage}, "gently": {"init": stage, "optimizer.learning_rate": 1e-5}}
    study = planned(streets, tmp_path, variants, seeds=2)
    [pretraining] = study.stages
    assert [cell.seed for cell in pretraining.plan.trials] == [0, 1]
    assert pretraining.plan.trials[0].trial_id == first.plan.trials[0].trial_id
    tabled(pretraining)
    assert scores_of(tabled(study))["before fine-tuning"] == scores_of(first)["guided"]


def assert_every_row_is_pictured(study, results):
    draw_worst_frames(study, results)
    frames = gallery(results, summarise(results)).frames
    assert [(frame.rank, frame.lacking) for frame in frames[:2]] == [(1, []), (2, [])]


def test_outside_rows_get_the_scores_of_the_same_depth(first, checkpoint, streets, tmp_path):
    dcae("predict", "--model", "fill", "--input", streets, "--out", tmp_path / "theirs")
    rows = (
        Frozen("frozen", checkpoint),
        TorchModule("module", Filling()),
        Predictions("files", tmp_path / "theirs"),
    )
    results = tabled(study := with_rows(streets, tmp_path, *rows))
    assert_every_row_is_pictured(study, results)
    scores = scores_of(results)
    assert scores["frozen"] == scores_of(first)["guided"] and scores["module"] == scores["fill"]
    assert scores["files"].rmse_mm == pytest.approx(scores["fill"].rmse_mm, abs=0.5)
    origins = [cell.origin for cell in results.plan.references if cell.origin]
    assert origins == ["frozen checkpoint", "outside module", "outside predictions"]

    changed = tabled(with_rows(streets, tmp_path, TorchModule("module", Filling(2))))
    assert scores_of(changed)["module"].rmse_mm > 2 * scores["fill"].rmse_mm
    next((tmp_path / "theirs/val").rglob("*.png")).unlink()
    with pytest.raises(DataError, match="no file for 1 of the 3"):
        with_rows(streets, tmp_path, rows[2])
    with pytest.raises(UsageError, match="must return depth of shape"):
        with_rows(streets, tmp_path, TorchModule("pooled", torch.nn.MaxPool2d(2)))


def test_a_study_on_other_data_has_each_models_own_scores(streets, later_streets, tmp_path):
    variants = {
        "guided": {},
        "replaced": {"evaluation.latent": "image"},
        "wild": {"optimizer.learning_rate": 1e25},
    }
    source = tabled(
        planned(streets, tmp_path, variants, base=presets.dcae_paper().changed({"method.width": 4}))
    )
    thinner, model = (
        {"evaluation.kept_share": 0.5},
        load(source.out / source.checkpoint(source.plan.trials[0])),
    )
    for split in (None, "all"):
        study = prepare_rescoring(source.folder, str(later_streets), split, thinner, [], [])
        results = tabled(study)
        assert_every_row_is_pictured(study, results)
        assert [cell.variant for cell in results.plan.cells] == [cell.variant for cell in source.plan.cells]
        guided, replaced, wild = (results.by_trial[cell.trial_id] for cell in results.plan.trials)
        for result, more in ((guided, {}), (replaced, {"evaluation.latent": "image"})):
            alone, _ = score_model(model, later_streets, split, thinner | more)
            assert [frame.scores for frame in result.frame_scores] == alone
        assert wild.state == "diverged" and len(guided.frame_scores) == (5 if split else 2)
    with pytest.raises(UsageError, match="overlap"):
        prepare_rescoring(source.folder, str(later_streets), "train", {}, [], [])
    with pytest.raises(UsageError, match=r"cannot change method\.width"):
        prepare_rescoring(source.folder, str(later_streets), None, {"method.width": 8}, [], [])
