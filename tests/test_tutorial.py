"""docs/tutorial.md, command by command, in a folder outside the repository."""

import os
import re
import shlex
import sys

import numpy as np
import onnxruntime
import torch
from PIL import Image

from dcae_platform.dataframes import load_summary
from dcae_platform.inference.inputs import read_frame
from dcae_storage.scenes import Streets, write_streets
from support import CHECKOUT, ONE_CORE, examples, nconv_weights, rows_of, run


def test_the_tutorial(tmp_path, blank_plots):
    # Their scored drives follow the eight that the built-in streets train on.
    for name, before in (("kitti", 9), ("other", 12)):
        write_streets(tmp_path / name, Streets(before, 2, val_drives=2, val_frames=1, shrink=4))
    torch.save({"net": nconv_weights()}, tmp_path / "nconv.pth.tar")
    for name, source in zip(("ground.py", "height.py"), examples("tutorial.md"), strict=True):
        (tmp_path / name).write_text(source)
    page = (CHECKOUT / "docs/tutorial.md").read_text()
    for command in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        command = command.replace("quick --seeds 3", "smoke --seeds 1").replace("~/", f"{tmp_path}{os.sep}")
        program, *arguments = shlex.split(command)
        arguments += (*ONE_CORE, "--set", "budget.validation_frames=2") if "--budget" in arguments else ()
        run(sys.executable if program == "python" else program, *arguments, cwd=tmp_path)

    out, names = tmp_path / "results", ["dcae-plus", "ground", "ground, no height"]
    tables = [load_summary(str(out), name).set_index("variant") for name in ("height", "height_on_other")]
    for table in tables:
        assert list(table.index[:3]) == names and table.near_mae_mm.gt(0).all()
        assert table.origin["NConv"] == "imported checkpoint"
        assert table.ause_mm["ground"] > 0 and np.isnan(table.ause_mm["ip-basic"])
    assert tables[0].origin["theirs"] == "outside predictions" and "theirs" not in tables[1].index
    assert tables[0].rmse_mm["ground"] != tables[1].rmse_mm["ground"]
    stages = [row["trial_id"] for row in rows_of(out, "height_synthetic")]
    tuned = [row["config"] for row in rows_of(out, "height")[1:]]
    assert all(stage in config for stage, config in zip(stages, tuned, strict=True))
    assert "<h2>Confidence" in (out / "height/report.html").read_text()

    written = next((tmp_path / "dense/confidence").rglob("*.png"))
    name = written.relative_to(tmp_path / "dense/confidence")
    frame = read_frame(tmp_path / "other" / name, calib=next((tmp_path / "other").rglob("calib*.txt")))
    inputs = {"sparse_m": frame.sparse_m[None, None], "intrinsics": np.float32([frame.intrinsics])}
    graph = onnxruntime.InferenceSession(tmp_path / "ground.onnx")
    depth_m, confidence = graph.run(["depth_m", "confidence"], inputs)
    assert np.allclose(depth_m, np.asarray(Image.open(tmp_path / "dense" / name)) / 256, atol=0.01)
    assert np.allclose(confidence, np.asarray(Image.open(written)) / 65535, atol=1e-3)
