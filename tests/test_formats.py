"""Files as each format version wrote them, from synthetic frames. They are added to, never edited."""

import shutil
import tarfile
from pathlib import Path

import pytest

from dcae_core.errors import UsageError
from dcae_core.metrics import mean_scores
from dcae_platform.dataframes import load_trials
from dcae_platform.inference.score_model import score_model
from dcae_platform.model import load
from dcae_platform.report.files import write_reports
from dcae_platform.results.table import StudyResults
from dcae_platform.run.config_file import read_config
from dcae_platform.run.rerun import data_for_rerun
from dcae_platform.tracking import store
from dcae_storage.index import open_data
from studies import dcae, planned, to_train
from support import rows_of

V1 = Path(__file__).parent / "formats" / "v1"
SCORES_MM = {
    "dcae": 5457.129,
    "dcae-paper": 9226.694,
    "dcae-plus": 5635.339,
    "s2d": 14035.337,
    "nlspn": 7318.193,
    "cspn": 16825.427,
    "ir": 8782.922,
    "nconv": 4742.252,
    "sparse-convs": 4831.334,
}


def test_a_version_1_manifest_opens():
    manifest = open_data(V1 / "data/manifest.parquet")
    assert (manifest.digest, manifest.splits) == ("0eaec136167215fa56e7cfee166af7f2", ["train", "val"])


@pytest.mark.parametrize(("name", "rmse_mm"), SCORES_MM.items())
def test_a_version_1_checkpoint_predicts_what_it_did(name, rmse_mm):
    frames, _ = score_model(load(V1 / f"{name}.safetensors"), V1 / "data", None)
    assert mean_scores(frames).rmse_mm == pytest.approx(rmse_mm, rel=1e-4)


def test_version_1_results_open(tmp_path):
    results = StudyResults.read(shutil.copytree(V1 / "study", tmp_path / "study"))
    assert len(results.by_trial[results.plan.trials[0].trial_id].curve) == 82
    assert "9,227" in write_reports(results)[0].read_text()


def test_a_half_zeroed_checkpoint_without_a_checksum_is_refused(tmp_path):
    content = (V1 / "nlspn.safetensors").read_bytes()
    (tmp_path / "m").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UsageError, match="damaged"):
        load(tmp_path / "m")


@pytest.fixture
def handed(tmp_path):
    """A whole results folder, of an ablation and of `dcae train`, far from where it was written."""
    with tarfile.open(V1 / "results.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return (tmp_path / "mine").rename(tmp_path / "handed")


def test_a_version_1_folder_opens_whole_after_a_move(handed, blank_plots):
    before = rows_of(handed, "own")
    assert all(
        Path(path).is_relative_to(handed) and Path(path).exists()
        for path in load_trials(handed)["checkpoint"]
    )
    assert "own (synthetic data): 2 complete." in dcae("status", "--out", handed)
    dcae("report", "--out", handed)
    for old, new in zip(before, rows_of(handed, "own"), strict=True):
        for frame in new["frame_scores"]:
            assert frame["scores"].pop("further") == []
        assert old | {"checkpoint": f"trials/{old['trial_id']}/model.safetensors"} == {
            key: new[key] for key in old
        }
        frames, _ = score_model(load(f"runs:/{old['mlflow_run_id']}", handed), V1 / "data", None)
        assert mean_scores(frames).rmse_mm == pytest.approx(old["rmse_mm"], rel=1e-4)
    assert len(store.connect(handed).list_artifacts(before[0]["mlflow_run_id"])) == 2
    assert not (handed / "dcae-index.html").exists()
    page = (handed / "own/report.html").read_text()
    assert page.count('alt="prediction"') == 5 and page.count('<div class="frame') == 1


def test_version_1_trials_can_be_accepted_and_run_again(handed):
    rows, same = rows_of(handed, "own"), {"precision": "bf16", "data.keep_edges": False}
    study = planned(V1 / "data", handed, changes=same)
    assert to_train(study) == ["guided", "blind"] and "--accept-old-code" in study.store.notices()[0]
    study = planned(V1 / "data", handed, changes=same, accept_old_code=True)
    assert to_train(study) == [] and [cell.trial_id for cell in study.plan.trials] == [
        row["trial_id"] for row in rows
    ]

    file = read_config(path := handed / "trials" / rows[1]["trial_id"] / "result.json")
    data = data_for_rerun(path, file.record, file.config, str(V1 / "data"))
    assert file.config.method.guidance.weight == 0 and data.manifest.digest == rows[1]["data_digest"]
