"""The seconds that each command takes on data sets of several sizes.

    python benchmarks/commands.py 10 1000

Each size has that many training frames, and as many to score or predict, linked to a few synthetic ones.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from dcae_storage import scenes
from scale import timed
from storage import link_frames

COMMANDS = [
    "--help",
    "data index DATA",
    "data check DATA",
    "sweep guidance_position --data DATA --out RUN --dry-run",
    "train --method dcae-plus --data DATA --out RUN --budget smoke",
    "status --out RUN",
    "report --out RUN",
    "evaluate --model ip-basic --data DATA",
    "evaluate --model RUN --data DATA",
    "predict --model ip-basic --input DATA/val --out DENSE",
    "predict --model RUN --input DATA/val --out DENSE",
    "predict --model ip-basic --input DATA/manifest.parquet --split val --out VIEWS --preview --ply",
    "evaluate --pred DENSE --truth DATA/val",
    "export --model RUN --out RUN/model.onnx",
    "register --model RUN --name timed --results RUN",
]


def measure(count: int, source: Path) -> list[float]:
    with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
        os.chdir(scratch)
        os.environ |= {"DCAE_CACHE": f"{scratch}/cache", "RAY_ADDRESS": "local", "MLFLOW_TRACKING_URI": ""}
        link_frames(source, Path("DATA"), count)
        link_frames(source, Path("DATA"), count, "val")
        [calibration] = source.glob("raw/*/calib_cam_to_cam.txt")
        shutil.copy(calibration, "DATA" / calibration.relative_to(source))
        return [timed(Path(sys.executable).with_name("dcae"), *command.split())[0] for command in COMMANDS]


if __name__ == "__main__":
    streets = scenes.built_in()
    columns = [measure(int(size), streets) for size in sys.argv[1:]]
    print(f"| Command | {' | '.join(sys.argv[1:])} |\n{'|---' * (1 + len(columns))}|")
    for command, *seconds in zip(COMMANDS, *columns, strict=True):
        print(f"| `{command}` | {' | '.join(f'{each:.1f}' for each in seconds)} |")
