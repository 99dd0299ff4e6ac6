"""Other releases of Ray and PyTorch, and cards that they cannot use."""

import os
import sys

import pytest
import torch

from dcae_core import hardware
from dcae_core.errors import UsageError
from dcae_platform.engines import embedded
from support import CHECKOUT, ONE_CORE, SWEEP, rows_of, run

OLDEST = CHECKOUT / ".venv" / "oldest"


def test_rays_private_names_are_in_one_module():
    sources = {path.name: path.read_text() for path in (CHECKOUT / "platform").rglob("*.py")}
    assert [name for name, text in sources.items() if "._private" in text or "._internal" in text] == [
        "embedded.py"
    ]


def test_a_ray_that_cannot_be_kept_private_does_not_start(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(UsageError, match=r"lacks .*start_api_server.* set RAY_ADDRESS"):
        embedded.start()


def test_a_card_that_runs_no_kernel_is_left_out(monkeypatch, capsys):
    monkeypatch.setattr(hardware, "gpu_faults", lambda: ["", "It has no kernel image.", ""])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert embedded.environment()["CUDA_VISIBLE_DEVICES"] == "4,7"
    assert "no kernel image" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a machine with no GPU")
def test_a_card_is_tried_and_not_only_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [("cannot use the GPU" in fault) for fault in hardware.gpu_faults.__wrapped__()] == [True, True]
    assert hardware.device(gpu=None).type == "cpu"
    with pytest.raises(UsageError, match="--gpus 0"):
        hardware.device(gpu=True)


@pytest.mark.skipif(not OLDEST.is_dir(), reason="make oldest installs the older Ray and PyTorch")
def test_a_study_runs_on_the_oldest_ray_and_pytorch(streets, tmp_path):
    # Some of its trials wait for the model of another.
    flags = ["--data", streets, "--out", tmp_path, "--budget", "smoke", "--seeds", 1, "--variant", "guided"]
    flags += ["--set", "method.width=4", "--set", "evaluation.kept_share=0.2", *ONE_CORE]
    run(
        sys.executable,
        SWEEP.with_stem("input_density"),
        *flags,
        cold=True,
        env=os.environ | {"PYTHONPATH": str(OLDEST)},
    )
    rows = rows_of(tmp_path, "input_density")
    assert [row["state"] for row in rows] == ["complete"] * 4
    record = (tmp_path / "trials" / rows[0]["trial_id"] / "result.json").read_text()
    assert '"2.59.' in record and '"2.13.' in record
