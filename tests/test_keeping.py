"""Nothing under --out is overwritten or lost, and the folder can be handed on."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from dcae_core import presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError
from dcae_platform.dataframes import load_trials
from dcae_platform.placement import Request
from dcae_platform.report.overview import write_overview
from dcae_platform.results.output import study_lock
from dcae_platform.run.preparation import prepare
from dcae_platform.run.runner import run_study
from dcae_platform.study import Ablation
from dcae_platform.tracking import store
from dcae_platform.tracking.runs import Tracker
from dcae_platform.worker.job import record_failure
from dcae_storage import locks
from studies import dcae, execute, jobs_of, planned, tabled, to_train, trained
from support import mlflow_runs, rows_of

pytestmark = pytest.mark.usefixtures("blank_plots")


@pytest.fixture(scope="module")
def finished(streets, tmp_path_factory):
    """A study with its report and its MLflow store, in a folder that has since been moved."""
    mine = tmp_path_factory.mktemp("keeping") / "my résults"
    run_study(trained(planned(streets, mine, seeds=2)))
    return mine.rename(mine.with_name("handed"))


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def model_of(out, row=0):
    return out / rows_of(out, "own")[row]["checkpoint"]


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def train(streets, out, **changes):
    """`dcae train`, with the trial's jobs done beforehand."""
    changes = {"method.width": 4} | {key.replace("__", "."): value for key, value in changes.items()}
    study = Ablation("train", presets.dcae(), {"dcae": {}}).configured("smoke", changes)
    trained(prepare(study, "smoke", 1, streets, out, Request()))
    flags = [flag for key, value in changes.items() for flag in ("--set", f"{key}={value}")]
    return dcae("train", "--data", streets, "--out", out, "--budget", "smoke", *flags)


@pytest.mark.parametrize("name", ["model.safetensors", "train/table.csv", "train/plan.json", "train"])
def test_training_refuses_to_replace_a_users_file(name, streets, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=name):
        dcae("train", "--data", streets, "--out", tmp_path, "--budget", "smoke")
    assert (tmp_path / name).read_text() == "mine" and not (tmp_path / "trials").exists()


def test_a_checkpoint_from_elsewhere_is_a_users_file_too(out, streets, tmp_path):
    shutil.copy(model_of(out), tmp_path)
    with pytest.raises(UsageError, match="no other copy"):
        dcae("train", "--data", streets, "--out", tmp_path, "--budget", "smoke")


def test_the_overview_goes_beside_a_users_page(out):
    (out / "index.html").write_text("mine")
    assert write_overview(out) == write_overview(out) == out / "dcae-index.html"
    assert (out / "index.html").read_text() == "mine"


def test_each_training_says_where_the_last_model_went(out, streets):
    model = out / "model.safetensors"
    train(streets, out)
    first, original = model.read_bytes(), out / rows_of(out, "train")[0]["checkpoint"]
    cut_short(original)
    cut = original.read_bytes()
    assert f"is kept as {original}" in train(streets, out, seed=1)
    assert original.read_bytes() == first != cut and model.read_bytes() != first
    second, original = model.read_bytes(), out / rows_of(out, "train")[0]["checkpoint"]
    assert f"is kept as {original}" in train(streets, out, optimizer__learning_rate=1e20)
    assert rows_of(out, "train")[0]["state"] == "diverged"
    assert not model.exists() and original.read_bytes() == second
    assert len(list(out.glob("train/earlier/*/report.html"))) == 2


def test_running_one_variant_keeps_the_other_rows(out, streets):
    before = rows_of(out, "own")
    variants = {
        "guided": {},
        "blind": {"method.guidance.weight": 0},
        "new": {"method.width": 8},
        "unasked": {"method.width": 12},
    }
    study = planned(streets, out, variants, only=["new"])
    assert to_train(study) == ["new"]
    run_study(trained(study))
    rows = rows_of(out, "own")
    assert [row for row in rows if row["variant"] != "new"] == before and len(rows) == 5
    assert not (out / "own/earlier").exists()


def test_a_table_that_loses_trials_is_kept(out, streets, capsys):
    before = (out / "own/results.parquet").read_bytes()
    run_study(planned(streets, out, seeds=1))
    [kept] = out.glob("own/earlier/*/results.parquet")
    assert kept.read_bytes() == before and str(kept.parent) in capsys.readouterr().err


@pytest.mark.parametrize("damage", [cut_short, zero_half, Path.unlink])
def test_a_damaged_model_is_restored_or_else_trained_again(out, streets, damage):
    model = model_of(out)
    whole = Checkpoint.read(model).to_bytes()
    damage(model)
    with pytest.raises(UsageError, match=str(model)):
        Checkpoint.read(model)
    assert to_train(planned(streets, out)) == [] and model.read_bytes() == whole  # From MLflow's copy
    shutil.rmtree(out / "mlartifacts")
    damage(model)
    assert to_train(study := planned(streets, out)) == ["guided"]
    assert to_train(trained(study)) == [] and model.read_bytes() == whole


@pytest.mark.parametrize("damage", [lambda model: shutil.rmtree(model.parent), cut_short])
def test_report_and_status_agree_on_a_trial_that_lost_its_files(out, damage):
    damage(model_of(out))
    assert "1 with files missing, 3 complete" in dcae("status", "--out", out)
    assert "1 with files missing" in dcae("report", "--out", out)
    assert load_trials(out)["checkpoint"].isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("command", ["status", "report"])
def test_a_damaged_study_holds_up_no_other(out, command, capsys):
    from dcae_platform.cli import inspect

    zero_half(shutil.copytree(out / "own", out / "broken") / "results.parquet")
    with pytest.raises(UsageError, match="broken are damaged"):
        getattr(inspect, command)(str(out))
    assert capsys.readouterr().out.lstrip().startswith("own ")


def test_not_found_from_a_stale_cache_costs_no_result(streets, tmp_path, monkeypatch):
    job = jobs_of(study := planned(streets, tmp_path))[-1]
    result, read = execute(job), Path.read_bytes

    def stale(path):
        if path == job.folder.record:
            raise FileNotFoundError
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", stale)
        job.folder.reopen()
        record_failure(job, RuntimeError("Its worker seems to have left nothing."))
    assert study.result(job.folder.path.name) == result and result.state == "complete"


def test_an_artifact_store_that_fails_costs_no_scores(streets, out, capsys):
    (blocked := out / "blocked").touch()
    store.connect(out).create_experiment("second", (blocked / "artifacts").as_uri())

    def children():
        run_study(planned(streets, out, name="second", seeds=2))
        return mlflow_runs(out, "second")

    _, [parent], runs = children()
    assert {(run.info.status, "rmse_mm" in run.data.metrics) for run in runs} == {("FINISHED", True)}
    assert (
        len(runs) == 4
        and parent.info.status == "FINISHED"
        and "could not be uploaded" in capsys.readouterr().err
    )
    blocked.unlink()
    children()
    assert len(list(blocked.glob("**/model.safetensors"))) == 4


def test_a_trial_that_mlflow_refuses_holds_up_no_other(streets, out, monkeypatch):
    study, mirror = planned(streets, out, name="second", seeds=2), Tracker.mirror

    def refusing(tracker, cell, *more):
        assert cell != study.plan.trials[0]
        mirror(tracker, cell, *more)

    monkeypatch.setattr(Tracker, "mirror", refusing)
    run_study(study)
    assert [run.info.status for run in mlflow_runs(out, "second")[2]] == ["FINISHED"] * 3


def test_a_moved_folder_has_its_checkpoints_and_artifacts(finished):
    row = rows_of(finished, "own")[0]
    assert row["checkpoint"] == f"trials/{row['trial_id']}/model.safetensors"
    assert load_trials(finished)["checkpoint"][0] == str(finished / row["checkpoint"])
    artifacts = store.connect(finished).list_artifacts(row["mlflow_run_id"])
    assert [each.path for each in artifacts] == ["model.safetensors", "pictures (synthetic)", "pictures.jpg"]


def test_the_ui_prints_no_link_to_a_busy_port(finished, capsys):
    from dcae_platform.cli import inspect

    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(UsageError, match="--port"):
        inspect.ui(str(finished), other.getsockname()[1])
    assert "http" not in capsys.readouterr().out


def test_results_and_mlflow_say_where_a_trial_came_from(out):
    row, (_, _, runs) = rows_of(out, "own")[0], mlflow_runs(out, "own")
    [tags] = [run.data.tags for run in runs if run.info.run_id == row["mlflow_run_id"]]
    origin = json.loads(model_of(out).with_name("result.json").read_text())["provenance"]
    assert (
        json.loads(row["provenance"]) == origin
        and len(origin["code"]) == 16
        and "python" in origin["command"]
    )
    for name, tag in {"code": "code", "commit": "mlflow.source.git.commit", "command": "command"}.items():
        assert row[name] == origin[name] == tags.get(tag)
    shown = dcae("--version")
    for name in ("dcae", "torch", "ray"):
        assert (
            f"{name} {origin['versions'][name]}" in shown
            and tags[f"version.{name}"] == origin["versions"][name]
        )


def test_deleting_lists_first_and_spares_what_another_study_uses(out, streets):
    tabled(planned(streets, out, {"guided": {}}, name="other"))
    shared, own = model_of(out, 0), model_of(out, 1)
    (out / "own/notes.txt").write_text("mine")
    listed = dcae("delete", "own", "--out", out)
    assert str(own.parent) in listed and str(shared.parent) not in listed and "Nothing was removed" in listed
    assert own.exists()
    with locks.locked(study_lock(out / "other"), wait=False), pytest.raises(UsageError, match="is running"):
        dcae("delete", "own", "--out", out, "--yes")
    dcae("delete", "own", "--out", out, "--yes")
    assert list(out.glob("trials/*/model.safetensors")) == [shared] and (out / "own/notes.txt").exists()
    assert mlflow_runs(out, "own")[1:] == ([], []) and not list(out.glob("mlartifacts/*"))
    assert dcae("status", "--out", out) == "other (synthetic data): 1 complete.\n"


def test_deleting_a_trial_takes_its_row_and_unused_takes_only_the_unused(out, streets):
    first, *others = rows_of(out, "own")
    dcae("delete", first["trial_id"], "--out", out, "--yes")
    assert rows_of(out, "own") == others and len(mlflow_runs(out, "own")[2]) == 3
    assert "own (synthetic data): 3 complete." in dcae("status", "--out", out)
    before = set(out.glob("trials/*"))
    trained(planned(streets, out, changes={"method.width": 8}))
    assert set(out.glob("trials/*")) > before
    dcae("delete", "--unused", "--out", out, "--yes")
    assert set(out.glob("trials/*")) == before
    with pytest.raises(UsageError, match="Unknown study or trial"):
        dcae("delete", "../own", "--out", out, "--yes")
