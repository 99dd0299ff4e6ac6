"""Searches on a real Optuna store: the driver with its jobs run in turn, and the shipped one on Ray."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import suppress

import optuna
import pytest
import torch

from dcae_core import presets
from dcae_core.errors import UsageError
from dcae_core.evaluator import evaluate
from dcae_core.workers import Workers
from dcae_platform import identity
from dcae_platform.data.dataset import Data
from dcae_platform.logic.reach import Logic
from dcae_platform.model import load
from dcae_platform.placement import Request
from dcae_platform.report.files import write_study_files
from dcae_platform.report.summary import summarise
from dcae_platform.results.table import StudyResults
from dcae_platform.run.config_file import read_config, write_config
from dcae_platform.run.job_maker import JobMaker
from dcae_platform.run.monitor import Monitor
from dcae_platform.run.trial_store import Options
from dcae_platform.search import Branch, Choice, Range, Search
from dcae_platform.search.driver import Driver
from dcae_platform.search.history import opened, storage_url
from dcae_platform.search.runner import prepare_search
from dcae_platform.worker.job import record_failure
from forked import BLANK_PLOTS
from studies import answer, dcae, execute, swept, tabled
from support import SWEEP, mlflow_runs, rows_of, run, wait_for

pytestmark = pytest.mark.usefixtures("blank_plots")

BASE = (
    presets.dcae()
    .with_budget("smoke")
    .changed({"method.width": 4, "budget.batch_size": 1, "budget.validation_frames": 1})
)
RATE, WEIGHT = "optimizer.learning_rate", "method.guidance.weight"
SPACE = {
    RATE: Range(1e-4, 1e-2, log=True),
    "method.stem": Choice(["raw", "filled"]),
    "guidance": Branch({"off": {WEIGHT: 0}, "on": {WEIGHT: Range(1e-4, 1.0, log=True)}}),
}


def drive(streets, out, trials, space=SPACE, latency=False, jobs=None, execute=execute, **options):
    """The results, and the jobs that ran. `jobs` stops it after that many, as a kill would."""
    prepared = prepare_search(
        Search("s", BASE, space), "smoke", trials, 1, latency, streets, out, Request(), Options(**options)
    )
    study, ran = prepared.selection, []
    (out / "s").mkdir(parents=True, exist_ok=True)
    monitor = Monitor(study, None)
    with opened(prepared.search, study.plan, out) as history:
        driver = Driver(prepared.search, study, trials, monitor, history, prepared.accepted)
        driver.using(JobMaker.for_runs(study, [BASE], cache=True).job)
        while job := driver.take():
            outcome = execute(job)
            ran.append((job.folder.path.name, job.until))
            if len(ran) == jobs:
                return None, ran
            driver.ended(job, outcome)
        driver.finish()
    by_trial = {cell.trial_id: monitor.plan.result(out, cell.trial_id) for cell in monitor.plan.cells}
    return StudyResults(out, monitor.plan, by_trial, {}), ran


def optuna_trials(folder):
    [name] = optuna.get_all_study_names(storage_url(folder))
    return optuna.load_study(study_name=name, storage=storage_url(folder)).trials


def page_of(results):
    return write_study_files(results)[0].read_text()


def test_a_stopped_search_ends_as_an_undisturbed_one_and_reruns_nothing(streets, tmp_path):
    whole, jobs = drive(streets, tmp_path / "whole", 12)
    _, before = drive(streets, tmp_path, 12, jobs=9)
    resumed, after = drive(streets, tmp_path, 12)
    assert resumed.plan == whole.plan and len(whole.plan.trials) == 12
    assert set(before + after) == set(jobs) and {key for key, _ in set(before) & set(after)} <= {
        before[-1][0]
    }
    assert drive(streets, tmp_path, 12)[1] == []

    states = [whole.by_trial[cell.trial_id].state for cell in whole.plan.trials]
    assert states == [trial.state.name.lower() for trial in optuna_trials(tmp_path / "s")]
    assert set(states) == {"complete", "pruned"} and not list(tmp_path.glob("trials/*/resume.safetensors"))
    scored = {key: result.scores.rmse_mm for key, result in whole.by_trial.items() if result.scores}
    assert whole.plan.search.winner == min(scored, key=scored.get) and len(scored) == states.count("complete")
    assert whole.plan.trials[0].sampled == {
        RATE: 0.001,
        "method.stem": "filled",
        "guidance": "on",
        WEIGHT: 0.001,
    }
    assert all((WEIGHT in cell.sampled) == (cell.sampled["guidance"] == "on") for cell in whole.plan.trials)
    assert "Errors are those at step 1," in page_of(whole)


def test_two_objectives_give_a_pareto_front_and_train_what_another_search_pruned(streets, tmp_path):
    pruning, _ = drive(streets, tmp_path, 5)
    results, jobs = drive(streets, tmp_path, 5, latency=True)
    assert (
        {key for key, _ in jobs}
        == {key for key, result in pruning.by_trial.items() if result.state == "pruned"}
        != set()
    )
    points = {key: (result.scores.rmse_mm, result.latency_ms) for key, result in results.by_trial.items()}
    unbeaten = [key for key, (e, t) in points.items() if not any(a < e and b < t for a, b in points.values())]
    assert results.plan.search.front == sorted(unbeaten, key=points.get)
    assert "Pareto front" in page_of(results)
    assert drive(streets, tmp_path, 5)[0].by_trial == pruning.by_trial


def test_a_search_from_old_code_is_taken_over_if_accepted(streets, tmp_path, monkeypatch):
    old, _ = drive(streets, tmp_path, 4)
    old.write()
    monkeypatch.setattr(identity, "code", lambda *_: Logic("edited", {}))
    asking = prepare_search(Search("s", BASE, SPACE), "smoke", 4, 1, False, streets, tmp_path, Request())
    assert "4 finished trials" in asking.selection.store.notices()[0]
    new, jobs = drive(streets, tmp_path, 4, accept_old_code=True)
    assert jobs == [] and new.plan.key != old.plan.key and new.plan.search.winner == old.plan.search.winner
    assert list(new.by_trial.values()) == list(old.by_trial.values())


def test_a_search_trains_again_a_trial_whose_folder_is_gone(streets, tmp_path):
    whole, _ = drive(streets, tmp_path, 2)
    shutil.rmtree(tmp_path / "trials" / (winner := whole.plan.search.winner))
    again, jobs = drive(streets, tmp_path, 2)
    assert jobs == [(winner, None)] and again.by_trial[winner].scores == whole.by_trial[winner].scores


def test_a_winner_that_is_the_default_is_not_tested_against_it(streets, tmp_path):
    prepared = prepare_search(Search("s", BASE, SPACE), "smoke", 1, 2, False, streets, tmp_path, Request())
    comparison = summarise(tabled(prepared.rerun({RATE: BASE.optimizer.learning_rate})))[1].comparison
    assert (comparison.verdict, comparison.p) == ("same model", None)


def test_a_config_drawn_twice_trains_once(streets, tmp_path):
    results, jobs = drive(streets, tmp_path, 6, {"loss.depth_norm": Choice([1, 2])})
    assert len(results.plan.trials) == 2 and len(set(jobs)) == len(jobs)
    assert [trial.state.is_finished() for trial in optuna_trials(tmp_path / "s")] == [True] * 6


def test_a_failed_trial_is_tried_again_and_a_diverged_one_is_not(streets, tmp_path):
    failed, _ = drive(streets, tmp_path, 2, execute=lambda job: record_failure(job, MemoryError()))
    assert {result.state for result in failed.by_trial.values()} == {
        "failed"
    } and not failed.plan.search.winner
    retried, _ = drive(streets, tmp_path, 2)
    assert retried.plan.cells == failed.plan.cells and retried.plan.search.winner
    wild = {RATE: Range(1e25, 1e26)}
    assert {r.state for r in drive(streets, tmp_path, 2, wild)[0].by_trial.values()} == {"diverged"}
    assert drive(streets, tmp_path, 2, wild)[1] == []


def test_the_winner_is_never_a_diverged_trial_and_its_model_scores_as_it_did(streets, tmp_path):
    results, _ = drive(streets, tmp_path, 4, {RATE: Choice([1e-3, 1e25])})
    results.write()
    winner = results.by_trial[results.plan.search.winner]
    assert {result.state for result in results.by_trial.values()} == {"complete", "diverged"}
    frames = Data.open(streets).for_selection().validation(BASE, build_cache=False)
    assert evaluate(load(results.folder).method, frames, Workers(torch.device("cpu"))) == winner.frame_scores


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"optimizer.learning_rat": Range(0.1, 1.0)}, f"Did you mean '{RATE}'"),
        ({RATE: Range(0.0, 1.0)}, f"0.0 for {RATE}"),
        ({RATE: Range(1.0, 0.1)}, "faulty"),
        ({"method.stem": Choice(["raw", "dense"])}, "'dense' for method.stem"),
        ({"method.stem": ["raw", "filled"]}, "a Range or a Choice"),
        ({"seed": Range(0, 9)}, "share their seeds"),
    ],
)
def test_a_bad_space_is_refused_before_any_compute(space, message):
    with pytest.raises(UsageError, match=message):
        Search("s", BASE, space).samples(5)


@pytest.mark.parametrize("weight", [0, 0.5])
def test_setting_a_parameter_fixes_it_in_every_branch(weight):
    configs = Search("s", BASE, SPACE).configured("smoke", {WEIGHT: weight}).samples(5)
    assert {config.method.guidance.weight for config in configs} == {weight}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_reads_as_editors_save_it(tmp_path, encoding):
    write_config(BASE, tmp_path / "c")
    (tmp_path / "c").write_text((tmp_path / "c").read_text(), encoding, newline="\r\n")
    assert read_config(tmp_path / "c").config == BASE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"seed": 0', '"seed": 0, "seed": 1', "given twice"),
        ('"version": 1', '"version": 2', "Upgrade"),
        ('"width"', '"widht"', "method.widht"),
    ],
)
def test_a_faulty_config_file_is_named(tmp_path, old, new, message):
    write_config(BASE, tmp_path / "c")
    (tmp_path / "c").write_text((tmp_path / "c").read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / "c")


@pytest.fixture(scope="module")
def searched(streets, tmp_path_factory):
    out = tmp_path_factory.mktemp("search") / "my résults?%20"
    flags = [
        "--data",
        streets,
        "--out",
        out,
        "--budget",
        "smoke",
        "--set",
        "method.width=8",
        "--trials",
        6,
        "--seeds",
        2,
    ]
    command = [sys.executable, SWEEP.with_stem("search"), *flags]
    run(*command, env=os.environ | {BLANK_PLOTS: ""})
    return out, command


def test_the_shipped_search_prunes_and_reruns_its_winner_on_other_seeds_and_frames(searched):
    out, command = searched
    trials, reruns = rows_of(out, "search"), rows_of(out, "search_winner")
    assert len(trials) == 6 and {row["state"] for row in trials} == {"complete", "pruned"}
    assert all((row["rmse_mm"] is None) == (row["state"] == "pruned") == (row["steps"] < 4) for row in trials)
    states = {
        child.data.tags["trial_id"]: child.data.tags["state"] for child in mlflow_runs(out, "search")[2]
    }
    assert states == {row["trial_id"]: row["state"] for row in trials}

    frames = [{frame["frame"] for row in rows for frame in row["frame_scores"]} for rows in (trials, reruns)]
    assert not frames[0] & frames[1] and not {row["seed"] for row in trials} & {row["seed"] for row in reruns}
    assert any(told in (out / "search/report.html").read_text() for told in ("RMSE vs default", "same model"))
    assert (out / "search/report.html").read_text().count("The seeds are fresh") == 1
    again = swept(*command[1:])
    assert "6 of 6" in again and "Running on" not in again
    assert "0 to run" in swept(*command[1:], "--dry-run")


def test_the_winners_config_goes_straight_into_dcae_train(searched, streets):
    out, _ = searched
    flags = ("--config", out / "search/winner.json", "--set", "seed=1", "--data", streets, "--out", out)
    [rerun] = [row for row in rows_of(out, "search_winner") if (row["variant"], row["seed"]) == ("winner", 1)]
    assert answer("train", *flags)["rmse_mm"] == rerun["rmse_mm"]


@pytest.mark.parametrize("study", ["search", "search_winner"])
def test_a_trials_record_names_that_very_trial(searched, study):
    out, _ = searched
    row = next(row for row in rows_of(out, study) if row["state"] == "complete")
    dcae("train", "--config", out / "trials" / row["trial_id"] / "result.json", "--out", out)
    assert rows_of(out, "train")[0]["trial_id"] == row["trial_id"]


def test_the_study_opens_in_optuna_dashboard(searched, free_port):
    def served():
        with suppress(OSError):
            return json.load(urllib.request.urlopen(f"http://127.0.0.1:{free_port}/api/studies/1"))

    with subprocess.Popen(
        ["optuna-dashboard", storage_url(searched[0] / "search"), "--port", str(free_port)]
    ) as server:
        try:
            assert {trial["state"] for trial in wait_for(served, 60)["trials"]} == {"Complete", "Pruned"}
        finally:
            server.terminate()
