"""The rows that time whole commands, from an empty cache. Each gives the plain seconds, ours and a remark."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import release

_HERE = Path(__file__).parent
_VARIANTS, _TRIALS = 5, 10
_RELEASED_MODEL = {"method.stride": 4, "method.biases": True, "method.guidance.gain": 4}
_SHORT = {"budget.steps": 125}
_TRIVIAL = {"budget.steps": 1, "budget.validations": 0, "budget.validation_frames": 1}


def study(data: Path) -> tuple[float, float, str]:
    return (
        _plain_s(release.checkout() / "benchmarks/stock_study.py", data, _TRIALS, _SHORT),
        _short_s(data),
        "",
    )


def study_tune(data: Path) -> tuple[float, float, str]:
    return _plain_s(_HERE / "tune_study.py", data, _TRIALS, _SHORT), _short_s(data), ""


def trial_overhead(data: Path) -> tuple[float, float, str]:
    """What one more trial of one step adds to a study."""
    cores, stock = os.cpu_count() or 1, release.checkout() / "benchmarks/stock_study.py"
    few = [_plain_s(stock, data, cores, _TRIVIAL), _ours_s(data, _TRIALS * cores, _TRIVIAL)]
    many = [_plain_s(stock, data, 2 * cores, _TRIVIAL), _ours_s(data, 5 * _TRIALS * cores, _TRIVIAL)]
    return (many[0] - few[0]) / cores, (many[1] - few[1]) / (4 * _TRIALS * cores), ""


def first_model(data: Path) -> tuple[float, float, str]:
    command = (
        Path(sys.executable).with_name("dcae"),
        "train",
        "--budget",
        "smoke",
        "--data",
        data,
        "--out",
        "OUT",
    )
    return _timed(*command, ours=False), _timed(*command, ours=True), ""


@functools.cache
def _short_s(data: Path) -> float:
    return _ours_s(data, _TRIALS, _SHORT)


def _plain_s(script: Path, data: Path, trials: int, settings: dict[str, Any]) -> float:
    return _timed(script, data, "OUT", trials, json.dumps(settings | {"method.stem": "raw"}), ours=False)


def _ours_s(data: Path, trials: int, settings: dict[str, Any]) -> float:
    changes = [f"--set={key}={json.dumps(value)}" for key, value in (settings | _RELEASED_MODEL).items()]
    sweep = _HERE.parent / "sweeps/guidance_position.py"
    return _timed(sweep, "--data", data, "--out", "OUT", "--seeds", trials // _VARIANTS, *changes, ours=True)


def _timed(*arguments: object, ours: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *(f"{folder}/out" if each == "OUT" else str(each) for each in arguments)]
        environment = {
            "DCAE_CACHE": f"{folder}/cache",
            "RAY_ADDRESS": "local",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_TRACKING_URI": "",
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
        environment |= {} if ours else release.environment()
        started = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - started
