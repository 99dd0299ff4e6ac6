"""MLflow's mirror of a study: a parent run, and one child for each trial. Only the driver writes to it."""

import logging
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock

from dcae_core.errors import UsageError
from dcae_core.metrics import CurvePoint, Scores
from dcae_platform.plan import Cell, Plan
from dcae_platform.trial import TrialFolder, TrialResult

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# MLflow reads the first two when it is imported, and otherwise reports its use and fetches a catalogue.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
_STATUS = {"complete": "FINISHED", "pruned": "KILLED"}


def tracking_uri(out: Path) -> str:
    # "?" and "%" need quoting in a URL. With a plain "sqlite:", MLflow would create the quoted folder too.
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite+pysqlite:///{quote(str(out / 'mlflow.db'))}"


def ui_command(out: Path, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that serve the results on loopback."""
    uri = tracking_uri(out)
    if uri.startswith(("http:", "https:", "databricks")):
        raise UsageError("MLFLOW_TRACKING_URI names a server, which holds the runs. Open that in a browser.")
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (out / "mlflow.db").exists():
        raise UsageError(f"There is no mlflow.db in {out}. Give the --out that the study ran with.")
    flags = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    flags += ["--artifacts-destination", str(out / "mlartifacts"), "--uvicorn-opts", "--log-level warning"]
    return [sys.executable, "-m", "mlflow", "server", *flags], _ENVIRONMENT | dict(os.environ)


def run_pages(out: Path) -> dict[str, str]:
    """The path of each study's table of runs. MLflow's other links open a view for language models."""
    return {
        experiment.name: f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"
        for experiment in _connect(out).search_experiments(filter_string="name != 'Default'")
    }


def _connect(out: Path) -> "MlflowClient":
    os.environ.update(_ENVIRONMENT | dict(os.environ))
    from mlflow import MlflowClient

    for noisy in ("mlflow", "alembic"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    return MlflowClient(tracking_uri(out))


class Tracker:
    """Runs are keyed on identities, so a resumed study finds its own runs again and logs no step twice."""

    def __init__(self, out: Path, plan: Plan) -> None:
        self._out, self._plan = out, plan
        self._tags = {"data": plan.data.name, "data_digest": plan.data.digest, "split": plan.data.split}
        # Processes that create one SQLite database at the same moment crash.
        with FileLock(out / ".mlflow.lock"):
            self._client = _connect(out)
            self._experiment = self._open_experiment()
        found = self._search(f"tags.study_key = '{plan.key}'")
        self._parent = (found[0] if found else self._create_parent()).info.run_id
        self._client.update_run(self._parent, status="RUNNING")
        children = self._search(f"tags.`mlflow.parentRunId` = '{self._parent}'")
        self.run_ids = {run.data.tags["trial_id"]: run.info.run_id for run in children}
        self._states = {run.data.tags["trial_id"]: run.data.tags.get("state") for run in children}
        self._logged: dict[str, set[tuple[str, int]]] = {}
        for run in children:
            if run.info.status == "RUNNING":  # Left so by a driver that was killed.
                self._end(run.data.tags["trial_id"], "interrupted", "KILLED")

    def mirror(
        self, cell: Cell, settings: Mapping[str, Any], curve: Sequence[CurvePoint], result: TrialResult | None
    ) -> None:
        """Bring a trial's run up to date. Calling it again with the same facts changes nothing."""
        trial_id = cell.trial_id
        if self._states.get(trial_id) in ("complete", "pruned", "diverged"):
            return
        if trial_id not in self.run_ids:
            tags = {"mlflow.parentRunId": self._parent, "trial_id": trial_id, "variant": cell.variant}
            tags |= {"supervision": cell.supervision, "inputs": cell.inputs}
            run = self._client.create_run(self._experiment, tags=self._tags | tags, run_name=cell.label)
            self.run_ids[trial_id] = run.info.run_id
        run_id = self.run_ids[trial_id]
        if self._states.get(trial_id) != "running":
            self._describe(run_id, {"variant": cell.variant, **settings})
            self._client.update_run(run_id, status="RUNNING")
            self._client.set_tag(run_id, "state", "running")
            self._states[trial_id] = "running"
        self._log(run_id, curve)
        if result is None:
            return
        if result.scores:
            costs = {
                "seconds": result.seconds,
                "parameters": result.parameters,
                "latency_ms": result.latency_ms,
            }
            self._log(run_id, _points(cell.steps, "", asdict(result.scores) | costs))
            folder = TrialFolder.of(self._out, trial_id)
            self._client.log_artifacts(run_id, str(folder.pictures), f"pictures ({self._plan.data.kind})")
            if not cell.model_id:
                self._client.log_artifact(run_id, str(folder.model))
            if result.constant_mapping is not None:
                self._client.set_tag(run_id, "constant_mapping", result.constant_mapping)
            self._client.set_tag(run_id, "collapsed", result.scores.collapsed)
        self._client.set_tag(run_id, "error", result.error or "")  # A retry that succeeds clears it.
        self._end(trial_id, result.state, _STATUS.get(result.state, "FAILED"))

    def mirror_reference(self, cell: Cell, scores: Scores) -> None:
        prefix = "reference/" + re.sub(r"[^\w-]+", "_", cell.label)
        self._log(
            self._parent, _points(0, f"{prefix}/", {"rmse_mm": scores.rmse_mm, "mae_mm": scores.mae_mm})
        )

    def close(self, status: str, files: Sequence[Path] = ()) -> None:
        for trial_id in [trial_id for trial_id, state in self._states.items() if state == "running"]:
            self._end(trial_id, "interrupted", "KILLED")
        for path in files:
            self._client.log_artifact(self._parent, str(path))
        self._client.set_terminated(self._parent, status)

    def _open_experiment(self) -> str:
        experiment = self._client.get_experiment_by_name(self._plan.name)
        if experiment is None:
            served = tracking_uri(self._out).startswith(("http", "databricks"))
            location = None if served else (self._out / "mlartifacts").as_uri()
            return self._client.create_experiment(self._plan.name, location)
        if experiment.lifecycle_stage == "deleted":
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _create_parent(self) -> "Run":
        plan = self._plan
        tags = self._tags | {"study_key": plan.key, "budget": plan.budget}
        name = f"{plan.name} ({plan.data.name}, {plan.budget.partition(':')[0]})"
        return self._client.create_run(self._experiment, tags=tags, run_name=name)

    def _search(self, condition: str) -> list["Run"]:
        page = self._client.search_runs([self._experiment], condition)
        runs = list(page)
        while page.token:
            page = self._client.search_runs([self._experiment], condition, page_token=page.token)
            runs += page
        return runs

    def _describe(self, run_id: str, settings: Mapping[str, Any]) -> None:
        from mlflow.entities import Dataset, DatasetInput, Param

        data = self._plan.data
        known = self._client.get_run(run_id).data.params  # A parameter cannot change once it is logged.
        params = [Param(key, str(value)) for key, value in settings.items() if key not in known]
        self._client.log_batch(run_id, params=params)
        self._client.log_inputs(run_id, [DatasetInput(Dataset(data.kind, data.digest, "manifest", "{}"), [])])

    def _log(self, run_id: str, points: Sequence[CurvePoint]) -> None:
        from mlflow.entities import Metric

        if run_id not in self._logged:
            names = self._client.get_run(run_id).data.metrics
            history = (point for name in names for point in self._client.get_metric_history(run_id, name))
            self._logged[run_id] = {(point.key, point.step) for point in history}
        logged, now_ms = self._logged[run_id], round(1000 * time.time())
        if new := [point for point in points if (point.name, point.step) not in logged]:
            self._client.log_batch(
                run_id, [Metric(point.name, point.value, now_ms, point.step) for point in new]
            )
            logged.update((point.name, point.step) for point in new)

    def _end(self, trial_id: str, state: str, status: str) -> None:
        self._client.set_terminated(self.run_ids[trial_id], status)
        self._client.set_tag(self.run_ids[trial_id], "state", state)
        self._states[trial_id] = state
        self._logged.pop(self.run_ids[trial_id], None)


def _points(step: int, prefix: str, values: Mapping[str, float | None]) -> list[CurvePoint]:
    return [CurvePoint(step, prefix + name, value) for name, value in values.items() if value is not None]
