"""The rows that time whole commands. Each returns the stock recipe's seconds, ours, and a remark."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_VARIANTS, _TRIALS = 5, 10
_SHORT = {"budget.steps": 125, "method.stride": 4}  # About 5 s of tuned training
_TRIVIAL = {"budget.steps": 1, "method.stride": 4, "budget.validations": 0, "budget.validation_frames": 1}


def study(data: Path) -> tuple[float, float, str]:
    return _stock_s(data, _TRIALS, _SHORT), _ours_s(data, _TRIALS, _SHORT), "both from an empty cache"


def trial_overhead(data: Path) -> tuple[float, float, str]:
    """What one more trial of one step adds to a study."""
    cores = os.cpu_count() or 1
    few = [_stock_s(data, cores, _TRIVIAL), _ours_s(data, _TRIALS * cores, _TRIVIAL)]
    many = [_stock_s(data, 3 * cores, _TRIVIAL), _ours_s(data, 5 * _TRIALS * cores, _TRIVIAL)]
    return (many[0] - few[0]) / (2 * cores), (many[1] - few[1]) / (4 * _TRIALS * cores), ""


def training_share(data: Path, seeds: int) -> float:
    """Of a quick study's time: what it loses with a single step between validations."""
    return 1 - _ours_s(data, seeds * _TRIALS, {"budget.steps": 5}) / _ours_s(data, seeds * _TRIALS, {})


def _stock_s(data: Path, trials: int, settings: dict[str, Any]) -> float:
    return _timed(_HERE / "stock_study.py", data, "OUT", trials, json.dumps(settings))


def _ours_s(data: Path, trials: int, settings: dict[str, Any]) -> float:
    changes = [f"--set={key}={value}" for key, value in settings.items()]
    sweep = _HERE.parent / "sweeps/guidance_position.py"
    return _timed(sweep, "--data", data, "--out", "OUT", "--seeds", trials // _VARIANTS, *changes)


def _timed(*arguments: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *(f"{folder}/out" if each == "OUT" else str(each) for each in arguments)]
        environment = {
            "DCAE_CACHE": f"{folder}/cache",
            "RAY_ADDRESS": "local",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }
        environment |= {"MLFLOW_TRACKING_URI": "", "MLFLOW_MODEL_CATALOG_URI": ""}
        started = time.perf_counter()
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - started
