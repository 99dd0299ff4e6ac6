"""Importing the checkpoints of the methods' authors."""

import argparse
import os
import runpy

import numpy as np
import pytest
import torch
from PIL import Image

from dcae_core import pickles
from dcae_core.errors import UsageError
from dcae_core.metrics import mean_scores
from dcae_platform.inference.score_model import score_model
from dcae_platform.model import load
from studies import dcae
from support import SAMPLE, nconv_weights

PUBLISHED = SAMPLE.parents[1] / "checkpoints"


def imported(file, *flags):
    dcae("import", file, "--out", file.with_suffix(".safetensors"), *flags)
    return load(file.with_suffix(".safetensors"))


@pytest.mark.parametrize("name", ["s2d-gd", "s2d-d", "s2d-rgbd-18", "nlspn", "nlspn-legacy"])
def test_a_stand_in_gives_its_authors_output(name, kitti, tmp_path):
    stand_in, legacy, _ = name.partition("-legacy")
    runpy.run_path(str(PUBLISHED / "make.py"))["main"](stand_in, str(tmp_path / "m.pt"))
    model = imported(tmp_path / "m.pt", *["--legacy"] * bool(legacy))
    sparse, image = (
        np.asarray(Image.open(PUBLISHED / "frame" / kind / "crop.png")) for kind in ("sparse", "image")
    )
    largest_m = np.abs(model(sparse / np.float32(256), image) - np.load(PUBLISHED / f"{name}.npy")).max()
    assert largest_m < 0.005


def test_the_authors_nconv_scores_as_it_does_in_their_code(kitti, tmp_path):
    (tmp_path / "m.tar").write_bytes((PUBLISHED / "nconv.pth.tar").read_bytes())
    scores = mean_scores(score_model(imported(tmp_path / "m.tar"), kitti, None)[0])
    assert (scores.rmse_mm, scores.mae_mm) == pytest.approx((985.5, 237.2), rel=0.002)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", ["exec", "system", "method"])
def test_a_payload_never_runs(tmp_path, zipped, kind):
    ran = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            calls = {"exec": (exec, (f"open('{ran}', 'w')",)), "system": (os.system, (f"touch {ran}",))}
            return calls.get(kind, (ran.touch, ()))

    content = {"net": nconv_weights(), "args": argparse.Namespace(extra=Payload())}
    torch.save(content, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    if kind == "method" or (zipped and kind == "system"):
        with pytest.raises(UsageError, match="none of it was run"):
            imported(tmp_path / "m.pt")
    else:
        assert imported(tmp_path / "m.pt")(np.eye(16, dtype=np.float32) * 7) == pytest.approx(7, abs=1e-3)
    assert not ran.exists()


def test_other_files_are_refused_and_none_is_replaced(tmp_path):
    file = tmp_path / "m.pt"
    for content, message in [
        ({"fc.weight": torch.ones(2)}, "not a checkpoint of"),
        (nconv_weights() | {"module.nconv2.weight": torch.ones(4, 2, 5, 5)}, "not those of the authors"),
    ]:
        torch.save(content, file)
        with pytest.raises(UsageError, match=message):
            imported(file)
    torch.save(nconv_weights(), file)
    file.with_suffix(".safetensors").write_text("mine")
    with pytest.raises(UsageError, match="not replaced"):
        imported(file)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UsageError, match="not a whole"):
        imported(file)


def test_the_old_format_gives_its_tensors_and_no_cut_file_passes(tmp_path):
    whole, file = torch.arange(24.0).reshape(4, 6), tmp_path / "m.pt"
    saved = {
        "whole": whole,
        "view": whole[1:, ::2].T,
        "count": torch.tensor(3),
        "p": torch.nn.Parameter(-whole),
    }
    torch.save(saved, file, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(pickles.read(file), saved)
    content = file.read_bytes()
    for length in range(0, len(content), 7):
        file.write_bytes(content[:length])
        with pytest.raises(pickles.FAULTS):
            pickles.read(file)
