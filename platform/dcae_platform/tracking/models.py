"""Models in MLflow: a run's checkpoint, the registry, and the loader that `mlflow.pyfunc` calls."""

import importlib.metadata
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError
from dcae_platform import plugins
from dcae_platform.identity import PACKAGE_FOLDERS
from dcae_platform.inference.model import Model
from dcae_platform.records.trial import TrialFolder
from dcae_platform.tracking import store
from dcae_storage.bucket import Location

_EXPERIMENT = "registered models"
_FILE_NAME = TrialFolder(Path()).model.name
_TO_PREDICT = ["filelock", "numpy", "opencv-python-headless", "pillow", "pyarrow", "pydantic", "rich"]
_TO_PREDICT += ["safetensors", "scipy", "torch"]


def download_checkpoint(run_id: str, out: Location, folder: Path) -> Path:
    store.require(out, "--results")
    client = store.connect(out)
    try:
        return Path(client.download_artifacts(run_id, _FILE_NAME, str(folder)))
    except Exception as error:  # Its message could quote a password in the URI.
        raise UsageError(
            f"MLflow has no model for the run {run_id} ({type(error).__name__}). Give a complete trial's "
            "run, and its store with --results or MLFLOW_TRACKING_URI."
        ) from error


def register(checkpoint: Checkpoint, name: str, out: Location) -> str:
    """Log it as a new version of `name`, and return its URI. It carries our code, and no pickle."""
    if plugins.of_method(checkpoint.config.method.name):
        raise UsageError("A registered model cannot load a method of your own. Use dcae export for it.")
    client = store.connect(out)
    import mlflow

    mlflow.set_tracking_uri(store.tracking_uri(out))
    try:
        experiment = store.open_experiment(client, _EXPERIMENT, out)
        with (
            tempfile.TemporaryDirectory() as folder,
            mlflow.start_run(experiment_id=experiment, run_name=name),
        ):
            (file := Path(folder, _FILE_NAME)).write_bytes(checkpoint.to_bytes())
            logged = mlflow.pyfunc.log_model(
                name="model",
                loader_module=__name__,
                data_path=str(file),
                code_paths=PACKAGE_FOLDERS,
                pip_requirements=[
                    f"{n}=={importlib.metadata.version(n).partition('+')[0]}" for n in _TO_PREDICT
                ],
                params={key: str(value) for key, value in checkpoint.config.flat().items()},
            )
        return f"models:/{name}/{mlflow.register_model(logged.model_uri, name).version}"
    except mlflow.MlflowException as error:
        raise UsageError(
            f"MLflow did not register '{name}' ({error.error_code}). Check the name and MLFLOW_TRACKING_URI."
        ) from error


class _Pyfunc:
    def __init__(self, path: str) -> None:
        self._model = Model.of(Checkpoint.read(Path(path)))

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray:
        """From (H, W) metres, or from a dict of `sparse_m` and `image`."""
        return self._model(**model_input) if isinstance(model_input, dict) else self._model(model_input)


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(path)
