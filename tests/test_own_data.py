"""Scans, their calibrations, and folders that have neither labels nor splits."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dcae_core import presets
from dcae_core.data.source import ALL
from dcae_core.errors import UsageError
from dcae_platform import model
from dcae_platform.data.dataset import Data
from dcae_platform.inference.score_model import score_model
from dcae_storage import codec, index
from dcae_storage.errors import DataError
from rigs import calibrate, scan_of
from studies import planned_sweep, swept, trained
from support import files_of, rows_of, run

pytestmark = pytest.mark.usefixtures("blank_plots")


def test_a_raw_drive_with_only_scans_is_a_data_set_whose_digest_follows_its_calibration(tmp_path):
    (folder := tmp_path / "2011_09_26/2011_09_26_drive_0001_sync/velodyne_points/data").mkdir(parents=True)
    _, scanner = calibrate(tmp_path / "2011_09_26", "raw")
    for number in range(5):
        (folder / f"{number:010d}.bin").write_bytes(scan_of([(u, 30, 10 + number) for u in range(64)]))
    config = presets.dcae().changed({"method.guidance.weight": 0})
    for root in (tmp_path, folder.parents[1]):
        data = Data.open(root)
        data.require(config)
        for cached in (False, True):
            frames = data.training(config, build_cache=cached)
            number = int(Path(frames.name(0)).stem)
            assert len(frames) == 4 and frames.sparse_m(0, ALL, ALL)[30].tolist() == [10 + number] * 64
    with pytest.raises(DataError, match="weight=0"):
        data.require(presets.dcae())
    scanner.write_text(scanner.read_text().replace("-0.3", "0.7"))
    moved = Data.open(root)
    assert moved.manifest.digest != data.manifest.digest
    assert moved.training(config, build_cache=True).sparse_m(0, ALL, ALL).max() == 11 + number


@pytest.fixture(scope="module")
def folder(streets, tmp_path_factory):
    """Of mixed sizes and file types."""
    root = tmp_path_factory.mktemp("own") / "mes données"
    for name in ("sparse", "image"):
        (root / name).mkdir(parents=True)
    for at, (depth, image) in enumerate(
        zip(files_of(streets, "velodyne_raw"), files_of(streets, "data"), strict=False)
    ):
        depth_m = codec.read_depth_m(depth)[:, : 304 - at]
        np.save(root / f"sparse/{at}.npy", depth_m) if at % 2 else codec.write_depth(
            root / f"sparse/{at}.PNG", depth_m
        )
        Image.open(image).crop((0, 0, 304 - at, 88)).save(root / f"image/{at}.JPG")
    (root / "intrinsics.txt").write_text("180 0 152 0 180 43 0 0 1")
    return root


def test_a_folders_split_is_the_same_wherever_it_lies(folder, tmp_path):
    manifest = index.open_data(folder)
    assert [len(manifest.rows(split)) for split in ("train", "val")] == [5, 1]
    assert index.open_data(shutil.copytree(folder, tmp_path / "copy")).digest == manifest.digest


@pytest.fixture(scope="module")
def out(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    trained(
        planned_sweep("input_density", folder, out, changes={"method.width": 8, "evaluation.kept_share": 1})
    )
    flags = ("--budget", "smoke", "--seeds", 1, "--set", "method.width=8", "--set", "evaluation.kept_share=1")
    printed = swept("input_density", "--data", folder, "--out", out, *flags)
    assert "own data" in printed and "held-out points" in printed and "scan_lines=16" in printed
    return out


def test_a_study_on_a_folder_scores_held_out_points_and_names_its_best(folder, out, tmp_path):
    rows = rows_of(out, "input_density")
    assert {(row["split"], row["data"], row["frames"]) for row in rows} == {
        ("held_out_points_of_val", "own", 1)
    }
    best = min((row for row in rows if row["evaluation.kept_share"] == 1), key=lambda row: row["rmse_mm"])
    for name in (out / "input_density", f"runs:/{best['mlflow_run_id']}"):
        loaded = model.load(name, out)
        [scores], _ = score_model(loaded, str(folder), None)
        assert scores.rmse_mm == pytest.approx(best["rmse_mm"], rel=1e-5)
    with pytest.raises(UsageError, match="no model for the run"):
        model.load("runs:/0", out)

    changed = shutil.copytree(folder, tmp_path / "changed")
    (changed / "sparse/4.PNG").unlink()
    with pytest.raises(UsageError, match=r"has changed|overlap"):
        score_model(loaded, str(changed), None)


def test_a_registered_model_loads_through_pyfunc(out, tmp_path, tmp_path_factory):
    flags = ("--model", out / "input_density", "--name", "mine", "--results", out)
    assert run("dcae", "register", *flags, cwd=tmp_path).stdout == "models:/mine/1\n"
    program = f"""if True:
        import mlflow, numpy
        mlflow.set_tracking_uri("sqlite:///{out}/mlflow.db")
        print(mlflow.pyfunc.load_model("models:/mine/1").predict(numpy.eye(9) * 20).tolist())
    """
    (script := tmp_path_factory.mktemp("user") / "use.py").write_text(program)
    depth_m = json.loads(run(sys.executable, script, cwd=tmp_path).stdout)
    assert np.allclose(depth_m, model.load(out / "input_density")(np.eye(9) * 20), atol=1e-4)
    assert not list(out.rglob("*.pkl")) and not list(tmp_path.iterdir())
