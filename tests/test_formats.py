"""Files as each format version wrote them, from synthetic frames. They are added to, never edited."""

import shutil
from pathlib import Path

import pytest

from dcae_core.metrics import mean_scores
from dcae_platform.model import load
from dcae_platform.report.files import write_reports
from dcae_platform.results import StudyResults
from dcae_platform.scoring.model import score_model
from dcae_storage.index import open_data

V1 = Path(__file__).parent / "formats" / "v1"


def test_a_version_1_manifest_opens():
    manifest = open_data(V1 / "data/manifest.parquet")
    assert (manifest.digest, manifest.splits) == ("0eaec136167215fa56e7cfee166af7f2", ["train", "val"])


@pytest.mark.parametrize(("name", "rmse_mm"), [("dcae", 5457.129), ("dcae-paper", 9226.694)])
def test_a_version_1_checkpoint_predicts_what_it_did(name, rmse_mm):
    frames, _ = score_model(load(V1 / f"{name}.safetensors"), V1 / "data", None)
    assert mean_scores(frames).rmse_mm == pytest.approx(rmse_mm, rel=1e-4)


def test_version_1_results_open(tmp_path):
    results = StudyResults.read(shutil.copytree(V1 / "study", tmp_path / "study"))
    assert len(results.by_trial[results.plan.trials[0].trial_id].curve) == 82
    assert "9,227" in write_reports(results)[0].read_text()
