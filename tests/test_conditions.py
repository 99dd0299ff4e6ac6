"""A table states the settings that took effect, and never tests a model against itself."""

import runpy

import pytest
import torch

from dcae_core import presets
from dcae_core.effective import effective
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_platform.report.summary import summarise
from dcae_platform.report.table import tables
from dcae_platform.worker.cost import is_long
from studies import BASE, planned, tabled
from support import CPU, SWEEP, small

BLIND = BASE.with_budget("smoke").changed({"method.guidance.weight": 0})
DEPTH_ONLY = small("s2d").changed({"method.input": "d", "method.narrowing": 16})


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (BLIND, {"data.drop_disagreeing": False, "optimizer.freeze_norms_at": 0.0}),
        (BLIND, {"data.image": "other", "data.colour_jitter": 0.5}),
        (
            BLIND,
            {
                "method.guidance.position": "output",
                "method.guidance.norm": 2,
                "method.guidance.source": "cnn",
            },
        ),
        (BLIND.changed({"method.latent.content": "image"}), {"method.guidance.weight": 3.0}),
        (DEPTH_ONLY, {"method.depth_share": 0.1, "data.sweeps": 4, "data.drop_see_through": True}),
        (DEPTH_ONLY.changed({"method.input": "g"}), {"data.hidden_share": 0.5}),
        (BLIND.changed({"budget.crop_height": 88}), {"budget.crop_height": 2000}),
    ],
)
def test_a_setting_that_changes_no_weight_changes_no_id(base, changes, streets):
    data = Data.open(streets)

    def weights(config):
        frames = data.training(config, build_cache=True)
        trainer = Trainer(config.changed({"budget.validations": 0}), frames, frames, Workers(CPU))
        list(trainer.run())
        return torch.cat([parameter.flatten() for parameter in trainer.method.parameters()])

    settled = effective(base.changed(changes), data.largest_crop)
    assert settled == effective(base, data.largest_crop)
    assert torch.equal(weights(base.changed(changes)), weights(settled))


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (presets.dcae_plus(), {"data.drop_disagreeing": False}),
        (BASE, {"data.image": "other"}),
        (small("s2d"), {"optimizer.freeze_norms_at": 0.9}),
        (
            BLIND.changed({"evaluation.latent": "image", "method.latent.channels": 3}),
            {"method.guidance.source": "rgb"},
        ),
    ],
)
def test_the_same_settings_count_where_they_act(base, changes):
    assert effective(base.changed(changes)) != effective(base)


def test_conditions_name_only_what_took_effect(streets, tmp_path):
    changes = {
        "data.drop_disagreeing": False,
        "data.image": "other",
        "budget.crop_height": 2000,
        "method.width": 8,
    }
    plan = planned(streets, tmp_path, changes=changes).plan
    assert plan.conditions.endswith(
        "of 88x192. Set: data.image=other, budget.crop_height=88, method.width=8."
    )
    assert plan.remarks == [
        "data.drop_disagreeing has no effect where no scans are merged, which data.sweeps does.",
        "data.image has no effect on blind where training reads no image.",
        "Crops are 88x192, since one of 2000x192 does not fit every training frame.",
        "Reconstructed by us, since the authors' details are not public: every variant.",
    ]
    assert planned(streets, tmp_path, {"own": {"method.width": 4}}, {"method.width": 8}).plan.changes == {}


def test_a_model_is_not_tested_against_itself(streets, tmp_path):
    # No rule knows that CUDA graphs do nothing on a CPU, but the scores show it.
    variants = {
        "base": {},
        "idle": {"optimizer.freeze_norms_at": 0.5},
        "graphs": {"cuda_graphs": True},
        "wide": {"method.width": 8},
    }
    results = tabled(planned(streets, tmp_path, variants, seeds=2))
    base, idle, graphs, wide = summarise(results)[:4]
    assert base.trial_ids == idle.trial_ids != graphs.trial_ids and wide.comparison.p is not None
    assert {(row.comparison.verdict, row.comparison.p) for row in (idle, graphs)} == {("same model", None)}
    [table] = tables(results, summarise(results), full=False)
    assert "has no effect on idle where the network has no batch norms" in table.note
    assert "parameters" in table.headings


def test_a_sweep_takes_small_networks_only_when_asked_and_then_names_them():
    study = runpy.run_path(str(SWEEP.with_stem("nlspn_propagation")))["study"]
    for each, name, narrowing in ((study, "nlspn", 1), (study.with_small_networks(), "nlspn-small", 4)):
        for budget in ("quick", "paper"):
            runs = [run for run in each.configured(budget, {}).expand(1) if not run.reference]
            assert runs[0].variant == name and {run.config.method.narrowing for run in runs} == {narrowing}


@pytest.mark.parametrize(
    ("name", "budget", "long"),
    [("dcae", "quick", False), ("nlspn", "smoke", False), ("nlspn", "quick", True), ("nconv", "paper", True)],
)
def test_which_runs_are_timed_first(name, budget, long, streets):
    assert is_long([presets.named(name).with_budget(budget)], Data.open(streets)) == long
