"""The shipped sweeps. Those that need machinery of their own run whole."""

import runpy

import pytest
import torch

from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from dcae_platform.report.terminal import print_tables
from dcae_platform.run.runner import run_study
from dcae_platform.study import Ablation
from studies import planned_sweep, trained
from support import SWEEP, mlflow_runs, rows_of

pytestmark = pytest.mark.usefixtures("blank_plots")

STUDIES = {path.stem: runpy.run_path(str(path))["study"] for path in SWEEP.parent.glob("*.py")}
ABLATIONS = sorted(name for name, study in STUDIES.items() if isinstance(study, Ablation))


def planned(name, data, out, changes=()):
    return planned_sweep(name, data, out, changes={"method.width": 8, **dict(changes)})


@pytest.mark.parametrize("name", ABLATIONS)
def test_every_variant_trains_to_weights_of_its_own(name, streets):
    small = {"budget.steps": 3, "budget.batch_size": 1, "budget.validations": 0}
    small |= {"budget.crop_height": 48, "budget.crop_width": 64}
    small |= {"method.width": 4} if STUDIES[name].base.method.name == "autoencoder" else {}
    study = STUDIES[name]
    if "--small" in SWEEP.with_stem(name).read_text():
        study = study.with_small_networks()
    study, data, seen = study.configured("smoke", small), Data.open(streets), set()
    configs = {run.config.training() for run in study.expand(1) if not run.reference}
    for config in configs:
        frames = data.training(config, build_cache=True)
        trainer = Trainer(config, frames, frames, Workers(torch.device("cpu")))
        list(trainer.run())
        assert all(each.grad is not None for each in trainer.objective.parameters() if each.requires_grad)
        seen.add(
            (
                *(point.value for point in trainer.curve),
                sum(p.sum().item() for p in trainer.method.parameters()),
            )
        )
    assert study.name == name and len(seen) == len(configs)


@pytest.mark.parametrize("name", ABLATIONS)
def test_a_sweep_states_its_size_and_quotes_the_paper_for_its_own_rows(name):
    study = STUDIES[name]
    trials = [run for run in study.expand(3) if not run.reference]
    sizes = [f"\n{len(trials)} trials", f"\n{len({run.config.training() for run in trials})} models"]
    assert any(size in SWEEP.with_stem(name).read_text() for size in sizes)
    assert name in ("compare_methods", "dcae_plus_parts", "unsupervised") or any(
        run.variant in study.published.rmse_mm and study.published.at.items() <= run.factors.items()
        for run in trials
    )


def test_input_density_trains_once_and_later_studies_reuse_that(streets, tmp_path, capsys):
    study = planned("input_density", streets, tmp_path, {"evaluation.kept_share": 0.2})
    print_tables(run_study(trained(study)))
    assert "evaluation.kept_share=0.2" in capsys.readouterr().out
    rows = rows_of(tmp_path, "input_density")
    assert len(rows) == 8 and len({row["rmse_mm"] for row in rows}) == 6
    models = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("trials/*/model.safetensors")}
    assert {row["checkpoint"] for row in rows} == models and len(models) == 2
    assert {child.info.status for child in mlflow_runs(tmp_path, "input_density")[2]} == {"FINISHED"}

    source = planned("guidance_source", streets, tmp_path)
    assert len({cell.trial_id for cell in source.plan.trials} - {trial.id for trial in source.pending()}) == 1
    run_study(trained(source))
    rows = {row["variant"]: row for row in rows_of(tmp_path, "guidance_source")}
    assert rows["grey as latent"]["checkpoint"] == rows["grey"]["checkpoint"] in models
    assert len({row["rmse_mm"] for row in rows.values()}) == 6
    assert not planned("guidance_source", streets, tmp_path).pending()
    assert (tmp_path / "index.html").read_text().count("/report.html") == 2


def test_nyu_runs_on_synthetic_rooms_and_reports_metres(tmp_path, capsys):
    print_tables(run_study(trained(planned("nyu", None, tmp_path))))
    table = capsys.readouterr().out
    assert all(word in table for word in ("synthetic", "228x304", "RMSE m ", "REL", "δ1"))
    assert all(0 < row["rmse_m"] < 5 and row["frames"] == 4 for row in rows_of(tmp_path, "nyu"))
