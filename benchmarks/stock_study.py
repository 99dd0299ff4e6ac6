"""guidance_position on the stock recipe: Ray Train in each Tune trial, Ray's MLflow callback, and plain.py.

python benchmarks/stock_study.py DATA OUT TRIALS SETTINGS_AS_JSON
"""

import json
import os
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray import train, tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.train.torch import TorchTrainer
from ray.tune.integration.ray_train import TuneReportCallback
from torch.utils.data import DataLoader, RandomSampler

import plain
from dcae_core.batch import Batch
from dcae_core.config import RunConfig
from dcae_platform.data.dataset import Data


def train_loop(given: dict[str, Any]) -> None:
    config, data = RunConfig.model_validate_json(given["config"]), given["data"]
    budget, root, training = config.budget, data.manifest.root, plain.Training(config, torch.device("cpu"))
    rows = data.manifest.rows(data.split, "truth").to_pylist()[: budget.validation_frames]

    def rmse_mm(count: int) -> float:
        frames = [
            [plain.read_depth_m(root / row[role]) for role in ("truth", "sparse")] for row in rows[:count]
        ]
        return float(np.mean([plain.score(training.predict(frame[1]), *frame)["rms_mm"] for frame in frames]))

    crops = plain.Crops(data.manifest, "train", config)
    sampler = RandomSampler(crops, num_samples=budget.steps * budget.batch_size)
    for step, (sparse_m, *image) in enumerate(DataLoader(crops, budget.batch_size, sampler=sampler), 1):
        loss = training.step(Batch(sparse_m, sparse_m, next(iter(image), None), torch.ones(len(sparse_m), 4)))
        if budget.validations and step % (budget.steps // budget.validations) == 0:
            train.report({"loss": loss, "rmse_mm": rmse_mm(budget.curve_frames)})
    with tempfile.TemporaryDirectory() as folder:
        torch.save(training.method.state_dict(), Path(folder, "model.pt"))
        train.report({"rmse_mm": rmse_mm(len(rows))}, train.Checkpoint.from_directory(folder))


def trial(given: dict[str, Any], data: Data, out: Path) -> None:
    reporter: Any = TuneReportCallback()
    TorchTrainer(
        train_loop,
        train_loop_config=given | {"data": data},
        scaling_config=train.ScalingConfig(num_workers=1),
        run_config=train.RunConfig(
            name=tune.get_context().get_trial_id(), storage_path=str(out), callbacks=[reporter]
        ),
    ).fit()


def main(data_path: str, out: Path, trials: int, settings: dict[str, Any]) -> None:
    sweep = runpy.run_path(str(Path(__file__).parents[1] / "sweeps/guidance_position.py"))["study"]
    runs = [run for run in sweep.configured("quick", settings).expand(trials) if not run.reference][:trials]
    out.mkdir()
    os.chdir(out)  # Where MLflow puts artifacts
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(plain.__file__).parent), *sys.path])
    # Not our embedded Ray: Ray Train waits for the API server, which that one lacks.
    with ray.init():
        results = tune.Tuner(
            # A trial that held a core would leave none for its worker.
            tune.with_resources(
                tune.with_parameters(trial, data=Data.open(data_path), out=out), {"memory": 1}
            ),
            param_space={"config": tune.grid_search([run.config.model_dump_json() for run in runs])},
            tune_config=tune.TuneConfig(
                max_concurrent_trials=int(ray.cluster_resources()["CPU"]),
                trial_dirname_creator=lambda each: each.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(out),
                callbacks=[MLflowLoggerCallback(f"sqlite:///{out}/mlflow.db", experiment_name="stock")],
            ),
        ).fit()
    if results.errors:
        raise results.errors[0]


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4]))
