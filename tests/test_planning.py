"""All that is settled before Ray starts."""

import re
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dcae_core import presets
from dcae_core.errors import UsageError
from dcae_platform import cli
from dcae_platform.cli.shared import parse_changes
from dcae_platform.data.dataset import Data
from dcae_platform.placement import Node, Request, place
from dcae_platform.results.output import resolve_out
from dcae_platform.run.preparation import prepare
from dcae_platform.study import Ablation
from dcae_platform.worker import cost
from dcae_storage import codec
from studies import swept
from support import SWEEP, files_of, run

STUDY = Ablation(
    "study",
    presets.dcae_paper(),
    {"vanilla": {"method.guidance.weight": 0}, "guided": {}},
    across={"method.stem": ["raw", "filled"]},
)


def ids(data, *settings):
    study = STUDY.configured("smoke", parse_changes(list(settings)))
    return {cell.trial_id for cell in prepare(study, "smoke", 2, data, data, Request()).plan.trials}


def test_variants_are_crossed_and_share_their_seeds():
    runs = STUDY.expand(3)
    cells = {(run.variant, run.config.method.stem, run.config.seed) for run in runs if not run.reference}
    assert cells == {(v, s, n) for v in ("vanilla", "guided") for s in ("raw", "filled") for n in range(3)}
    references = [run.variant for run in runs if run.reference and run.shown]
    assert references == ["untrained", "untrained", "fill", "ip-basic", "ip-basic-multiscale"]


def test_identity_follows_config_and_data_but_not_spelling_or_place(own_streets, tmp_path):
    before = ids(own_streets)
    assert len(before) == 8
    assert ids(own_streets, "optimizer.max_gradient_norm=1", "optimizer.learning_rate = .001") == before
    assert ids(shutil.copytree(own_streets, tmp_path / "copy")) == before
    assert ids(own_streets, "method.stem=raw") < before
    assert not ids(own_streets, "method.latent.stride=2") & before
    codec.write_depth(files_of(own_streets, "velodyne_raw")[0], np.eye(88, 304) * 20)
    assert not ids(own_streets) & before


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.guidance.wieght=1", "Did you mean 'method.guidance.weight'"),
        ("method.guidance.weight=-1", "-1 for method.guidance.weight"),
        ("method.guidance.weight=NaN", "finite"),
        ("method.guidance.weight=0,5", "'0,5' for method.guidance.weight"),
        ("method.stem=dense", "'raw' or 'filled'"),
        ("method.guidance.source=rgb", "method.latent.channels of 3"),
        ("budget.steps=0", "nothing to train"),
        ("weight=1", "Did you mean 'method.guidance.weight'"),
        ("evaluation.scan_lines=48", "64, 32, 16 or 8"),
        ("seed", "seed=VALUE"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(UsageError, match=message):
        STUDY.configured("smoke", parse_changes([setting])).expand(1)


@pytest.mark.parametrize("name", ["../up", "trials", ""])
def test_a_study_cannot_leave_or_usurp_its_folder(name):
    with pytest.raises(UsageError, match="cannot name"):
        Ablation(name, presets.dcae(), {"a": {}}).expand(1)


@pytest.mark.parametrize(
    ("asked", "nodes", "trials", "expected"),
    [
        (Request(), [Node(2, 0)], 30, (1, 1, 0, 2)),
        (Request(), [Node(16, 0)], 1, (1, 16, 0, 1)),
        (Request(), [Node(16, 0)], 5, (1, 3, 0, 5)),
        (Request(workers=2), [Node(2, 0)], 30, (2, 1, 0, 1)),
        (Request(), [Node(4, 0), Node(64, 4)], 30, (1, 8, 1, 4)),
        (Request(gpus=0.25), [Node(16, 2)], 30, (1, 2, 0.25, 8)),
        (Request(parallel=2), [Node(16, 0)], 30, (1, 8, 0, 2)),
        (Request(cpus=8, gpus=1, wait=True), [Node(16, 2)], 30, (1, 8, 1, 3)),
        (Request(cpus=8, gpus=1, wait=True, parallel=12), [Node(0, 0)], 30, (1, 8, 1, 12)),
        (Request(gpus=0), [Node(4, 1)], 30, (1, 1, 0, 4)),
    ],
)
def test_placement(asked, nodes, trials, expected):
    placed = place(asked, nodes, trials)
    assert (placed.workers, placed.cpus, placed.gpus, min(placed.at_once(nodes), trials)) == expected


def test_an_impossible_request_shows_its_arithmetic():
    with pytest.raises(
        UsageError, match=r"4 x \(1 CPU, 1 GPU\) = 4 CPU and 4 GPU, but Ray has \(8 CPU, 2 GPU\)"
    ):
        place(Request(workers=4), [Node(8, 2)], 1)


def test_results_avoid_a_folder_that_ray_evicts(tmp_path, monkeypatch):
    working = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    working.mkdir(parents=True)
    monkeypatch.chdir(working)
    assert not resolve_out(None).is_relative_to(tmp_path / "session")
    with pytest.raises(UsageError, match="evict"):
        resolve_out(working / "mine")


def test_a_dry_run_lists_the_trials_and_writes_nothing(streets, tmp_path):
    printed = swept(SWEEP, "--data", streets, "--out", tmp_path / "out", "--dry-run")
    assert "15 trials, 15 to run." in printed and "synthetic" in printed
    assert re.search(r"Estimated cost: \d+:\d\d:\d\d on ", printed) and "cost: 0:00:00" not in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "guidance_postion"], "Did you mean 'guidance_position'"),
        (["sweep", "guidance_position", "--budget", "quik"], "Did you mean 'quick'"),
        (["train", "--data", "nowhere"], "nowhere does not exist"),
        (["train", "--workers", "3", "--data", "../streets"], "cannot be split evenly"),
        (["evaluate", "--model", "dcae"], "must be trained first"),
        (["data", "check", "."], "data_depth_velodyne.zip"),
        (["sweep", "search", "--set", "method.widht=8"], "Did you mean 'method.width'"),
        (["sweep", "loss_norms", "--trials", "5"], "for a search"),
        (["sweep", "latent_shape", "--baseline", "slef"], "Did you mean 'self'"),
        (["ui"], "no mlflow.db"),
        (["report"], "No study"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message, streets, tmp_path, monkeypatch):
    (tmp_path / "streets").symlink_to(streets)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setattr(sys, "argv", ["dcae", *arguments])
    with pytest.raises(SystemExit, match=f"(?s)^Error: .*{re.escape(message)}"):
        cli.main()


def test_help_loads_no_heavy_library():
    program = "import sys, dcae_platform.cli; print(*sys.modules)"
    assert not {"torch", "ray", "mlflow", "numpy"} & set(run(sys.executable, "-c", program).stdout.split())


@pytest.mark.parametrize("key", ["seed", "budget.steps", "method.stem"])
def test_a_variant_cannot_change_what_is_shared_or_crossed(key):
    with pytest.raises(UsageError, match=key):
        Ablation("s", presets.dcae(), {"a": {key: 1}}, across={"method.stem": ["raw"]}).expand(1)


def test_part_of_a_study_has_the_key_of_the_whole(streets):
    def key(changes):
        return prepare(STUDY.configured("smoke", changes), "smoke", 1, streets, streets, Request()).plan.key

    assert key({}) == key({"method.stem": "filled", "seed": 3}) != key({"method.width": 8})


def test_trials_that_differ_in_scoring_alone_share_a_model(streets):
    grids = [{"evaluation.kept_share": [1, 0.5, 0.1]}, {"evaluation.scan_lines": [64, 16]}]
    study = prepare(Ablation("s", presets.dcae(), {"a": {}}, grids), "quick", 1, streets, streets, Request())
    whole, *thinned = study.plan.trials
    assert [cell.model_id for cell in thinned] == [whole.trial_id, whole.trial_id, None, whole.trial_id]
    assert study.plan.axes == ["evaluation.kept_share"]
    ip_basic = [
        study.trials[cell.trial_id].config for cell in study.plan.references if cell.variant == "ip-basic"
    ]
    assert [config.evaluation.kept_share for config in ip_basic] == [1, 0.5, 0.1, 1, 1]


def test_matrix_products_count_toward_a_long_run_as_convolutions_do():
    maps, weights = torch.ones(1, 8, 4, 4), torch.ones(6, 8)
    with cost._Flops() as convolved:
        F.conv2d(maps, weights[..., None, None])
    with cost._Flops() as multiplied:
        F.linear(maps.movedim(1, 3), weights), maps.movedim(1, 3) @ weights.T
    assert (convolved.total, multiplied.total) == (2 * 16 * 8 * 6, 4 * 16 * 8 * 6)


def test_a_stored_config_is_named_after_its_preset():
    for name in ("dcae-plus", "ir", "ir-supervised", "s2d-self-small", "bilateral"):
        assert presets.name_of(presets.named(name).with_budget("smoke").changed({"seed": 3})) == name
    assert presets.name_of(presets.dcae().changed({"method.width": 8})) == "autoencoder"


def test_an_estimate_times_each_config_once_however_many_seeds_it_has(streets):
    data, base = Data.open(streets), presets.dcae().changed({"method.width": 4, "budget.batch_size": 2})
    configs = [base.changed({"seed": seed, "data.flip": flip}) for seed in range(3) for flip in (True, False)]
    with mock.patch.object(cost, "Trainer", wraps=cost.Trainer) as building:
        assert cost.estimate_cost(configs, data, gpu=False).seconds > 0
    assert [call.args[0].data.flip for call in building.call_args_list] == [True, False]
