"""MLflow's mirror of a study: a parent run, and one child for each trial. Only the driver writes to it."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dcae_core.metrics import CurvePoint, Scores
from dcae_platform.plan import Cell, Plan
from dcae_platform.tracking import store
from dcae_platform.trial import TrialFolder, TrialResult
from dcae_storage.bucket import Location, children, local_copy
from dcae_storage.locations import path_key

if TYPE_CHECKING:
    from mlflow.entities import Run

_STATUS = {"complete": "FINISHED", "pruned": "KILLED"}


class Tracker:
    """Runs are keyed on identities, so a resumed study finds its own runs again and logs no step twice."""

    def __init__(self, out: Location, plan: Plan) -> None:
        self._out, self._plan = out, plan
        self._tags = {"data": plan.data.name, "data_digest": plan.data.digest, "split": plan.data.split}
        self._tags["out_key"] = path_key(out)
        self._client = store.connect(out)
        self._experiment = store.open_experiment(self._client, plan.name, out)
        # The study's lock is ours, so whatever is running from this folder has lost its driver.
        for run in self._search(f"tags.out_key = '{path_key(out)}' and attributes.status = 'RUNNING'"):
            self._client.set_tag(run.info.run_id, "state", "interrupted")
            self._client.set_terminated(run.info.run_id, "KILLED")
        found = self._search(f"tags.study_key = '{plan.key}'")
        self._parent = (found[0] if found else self._create_parent()).info.run_id
        self._client.set_tag(self._parent, "out_key", path_key(out))
        self._client.update_run(self._parent, status="RUNNING")
        runs = self._search(f"tags.`mlflow.parentRunId` = '{self._parent}'")
        self.run_ids = {run.data.tags["trial_id"]: run.info.run_id for run in runs}
        self._states = {run.data.tags["trial_id"]: run.data.tags.get("state") for run in runs}
        self._states |= {key: None for key, state in self._states.items() if state == "running"}
        self._logged: dict[str, set[tuple[str, int]]] = {}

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
            self._logged[run.info.run_id] = set()
        run_id = self.run_ids[trial_id]
        if self._states.get(trial_id) != "running":
            self._describe(run_id, {"variant": cell.variant, **settings})
            self._tag(run_id, {"state": "running", "out_key": self._tags["out_key"]})
            self._client.update_run(run_id, status="RUNNING")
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
            self._attach(run_id, children(folder.pictures), f"pictures ({self._plan.data.kind})")
            self._attach(run_id, [] if cell.model_id else [folder.model])
        # A retry that succeeds clears the error.
        flags = {"collapsed": result.scores and result.scores.collapsed, "error": result.error or ""}
        self._tag(run_id, flags | {"constant_mapping": result.constant_mapping})
        self._end(trial_id, result.state, _STATUS.get(result.state, "FAILED"))

    def mirror_reference(self, cell: Cell, scores: Scores) -> None:
        prefix = "reference/" + re.sub(r"[^\w-]+", "_", cell.label)
        self._log(
            self._parent, _points(0, f"{prefix}/", {"rmse_mm": scores.rmse_mm, "mae_mm": scores.mae_mm})
        )

    def close(self, status: str, files: Sequence[Location] = ()) -> None:
        for trial_id in [trial_id for trial_id, state in self._states.items() if state == "running"]:
            self._end(trial_id, "interrupted", "KILLED")
        self._attach(self._parent, files)
        self._client.set_tag(self._parent, "state", status.lower())
        self._client.set_terminated(self._parent, status)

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

    def _tag(self, run_id: str, values: Mapping[str, object]) -> None:
        from mlflow.entities import RunTag

        tags = [RunTag(key, str(value)) for key, value in values.items() if value is not None]
        self._client.log_batch(run_id, tags=tags)

    def _attach(self, run_id: str, files: Sequence[Location], folder: str | None = None) -> None:
        for path in files:
            with local_copy(path) as file:
                self._client.log_artifact(run_id, str(file), folder)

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
