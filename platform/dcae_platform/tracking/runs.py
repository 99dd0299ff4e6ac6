"""MLflow's mirror of a study: a parent run, and one child for each trial. Only the driver writes to it."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, cast

from dcae_core.metrics import CONFIDENCE_NAMES, SCORE_NAMES, CurvePoint, Scores
from dcae_platform.console import say
from dcae_platform.plan import Cell, Plan
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_platform.report.pictures import picture_files
from dcae_platform.tracking import store
from dcae_platform.tracking.pictures import log_sheet
from dcae_storage.bucket import Location, local_copy
from dcae_storage.locations import path_key

if TYPE_CHECKING:
    from mlflow.entities import Run

_STATUS = {"complete": "FINISHED", "pruned": "KILLED"}
# After so many failures in a row, each perhaps after a long wait, uploads are left for the study's end.
_MAX_FAILED_UPLOADS = 3

_Upload = Callable[[str], None]  # To the run with this id


class Tracker:
    """Runs are keyed on identities, so a resumed study finds its own runs again and logs no step twice."""

    def __init__(self, out: Location, plan: Plan) -> None:
        self._out, self._plan = out, plan
        self._tags = {"data": plan.data.name, "data_digest": plan.data.digest, "split": plan.data.split}
        self._tags["out_key"] = path_key(out)
        self._client = store.connect(out)
        self._experiment = store.open_experiment(self._client, plan.name, out)
        # The study's lock is ours, so whatever is running from this folder has lost its driver.
        ours = "" if store.is_own(out) else f" and tags.out_key = '{path_key(out)}'"
        for run in self._search(f"attributes.status = 'RUNNING'{ours}"):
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
        self._lacking = {
            run.data.tags["trial_id"] for run in runs if run.data.tags.get("artifacts") == "missing"
        }
        self._scores = {run.data.tags["trial_id"]: run.data.metrics for run in runs}
        self._uploads: dict[str, list[_Upload]] = {}  # Those that are yet to succeed, by run
        self._failed_uploads, self._upload_error = 0, ""  # How many in a row, and the last one's kind

    def mirror(
        self, cell: Cell, settings: Mapping[str, Any], curve: Sequence[CurvePoint], result: TrialResult | None
    ) -> None:
        """Bring a trial's run up to date. Calling it again with the same facts changes nothing."""
        trial_id = cell.trial_id
        if self._states.get(trial_id) in ("complete", "pruned", "diverged"):
            self._update(cell, result.scores if result else None)
            if result and trial_id in self._lacking:
                self._lacking.remove(trial_id)
                self._attach(self.run_ids[trial_id], self._files(cell, result))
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
            self._log(run_id, _points(cell.steps, "", self._shown(result.scores) | costs))
            self._attach(run_id, self._files(cell, result))
        if origin := result.provenance:
            named = {
                "code": origin.code,
                "mlflow.source.git.commit": origin.commit,
                "command": origin.command,
            }
            self._tag(run_id, named | {f"version.{name}": value for name, value in origin.versions.items()})
        # A retry that succeeds clears the error.
        flags = {"collapsed": result.scores and result.scores.collapsed, "error": result.error or ""}
        self._tag(run_id, flags | result.faults | {"precision": result.precision, "old_code": cell.old_code})
        self._end(trial_id, result.state, _STATUS.get(result.state, "FAILED"))

    def mirror_reference(self, cell: Cell, scores: Scores) -> None:
        prefix = "reference/" + re.sub(r"[^\w-]+", "_", cell.label)
        values = {name: scores.get(name) for name in ("rmse_mm", "mae_mm", *self._plan.metrics)}
        self._log(self._parent, _points(0, f"{prefix}/", values))

    def close(self, status: str, files: Sequence[Location] = ()) -> None:
        for trial_id in [trial_id for trial_id, state in self._states.items() if state == "running"]:
            self._end(trial_id, "interrupted", "KILLED")
        self._failed_uploads = 0
        reports = [self._file(path) for path in files]
        for run_id, uploads in ({self._parent: reports} | self._uploads).items():
            self._attach(run_id, uploads)
        if self._uploads:
            say(
                f"MLflow has the scores, but the files of {len(self._uploads):,} of its runs could not be "
                f"uploaded ({self._upload_error}). Check its artifact store; the same command tries again."
            )
        self._client.set_tag(self._parent, "state", status.lower())
        self._client.set_terminated(self._parent, status)

    def _shown(self, scores: Scores) -> dict[str, float | None]:
        return {name: scores.get(name) for name in (*SCORE_NAMES, *CONFIDENCE_NAMES, *self._plan.metrics)}

    def _update(self, cell: Cell, scores: Scores | None) -> None:
        """Give a run that ended under an earlier command the metrics that are new or changed."""
        if scores and (known := self._scores.pop(cell.trial_id, None)):
            for name in self._plan.metrics:
                if (value := scores.get(name)) not in (None, known.get(name)):
                    self._client.log_metric(
                        self.run_ids[cell.trial_id], name, cast(float, value), step=cell.steps
                    )

    def _create_parent(self) -> Run:
        plan = self._plan
        tags = self._tags | {"study_key": plan.key, "budget": plan.budget}
        name = f"{plan.name} ({plan.data.name}, {plan.budget.partition(':')[0]})"
        return self._client.create_run(self._experiment, tags=tags, run_name=name)

    def _search(self, condition: str) -> list[Run]:
        return store.search(self._client, self._experiment, condition)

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

    def _files(self, cell: Cell, result: TrialResult) -> list[_Upload]:
        folder = TrialFolder.of(self._out, cell.trial_id)
        pictures, data = picture_files(folder, 0), self._plan.data.kind
        files = [self._file(path, f"pictures ({data})") for path in pictures.values()]
        files.append(partial(log_sheet, self._client, files=pictures, title=f"{cell.label} ({data})"))
        if cell.model_id:
            return files
        for name in result.provenance.plugin if result.provenance else ():
            files.append(self._file(folder.plugin / name, str(PurePosixPath("plugin", name).parent)))
        return [*files, self._file(folder.model)]

    def _file(self, path: Location, folder: str | None = None) -> _Upload:
        def upload(run_id: str) -> None:
            with local_copy(path) as file:
                self._client.log_artifact(run_id, str(file), folder)

        return upload

    def _attach(self, run_id: str, uploads: Sequence[_Upload]) -> None:
        """The artifact store can fail apart from the rest, and must not hold up the scores."""
        left = []
        for upload in uploads:
            if self._failed_uploads >= _MAX_FAILED_UPLOADS:
                left.append(upload)
                continue
            try:
                upload(run_id)
                self._failed_uploads = 0
            except Exception as error:  # Each kind of store has its own, which could quote a password.
                left.append(upload)
                self._failed_uploads, self._upload_error = self._failed_uploads + 1, type(error).__name__
        if left:
            self._uploads[run_id] = left
        else:
            self._uploads.pop(run_id, None)
        self._client.set_tag(run_id, "artifacts", "missing" if left else "complete")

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
