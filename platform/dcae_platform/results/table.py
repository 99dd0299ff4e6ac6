"""A study's record: results.parquet for its trials, references.parquet for the rows they are set against."""

import json
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcae_core.metrics import CONFIDENCE_NAMES, SCORE_NAMES
from dcae_platform.plan import Cell, Plan
from dcae_platform.records.base import FORMAT_VERSION, Damaged
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location
from dcae_storage.work import threaded

RESULTS_FILE, REFERENCES_FILE = "results.parquet", "references.parquet"
WITHOUT_FILES = "with files missing"

_SCORES = [(name, pa.float64()) for name in SCORE_NAMES]
_FRAME_SCORES = pa.struct([*_SCORES, ("further", pa.map_(pa.string(), pa.float64()))])
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("trial_id", "variant", "group", "supervision", "inputs", "origin")]
    + [
        ("seed", pa.int64()),
        ("state", pa.string()),
        ("collapsed", pa.bool_()),
        ("constant_mapping", pa.bool_()),
    ]
    + [*_SCORES, ("rmse_m", pa.float64()), ("latency_ms", pa.float64())]
    + [(name, pa.int64()) for name in ("frames", "steps", "parameters", "workers")]
    + [("seconds", pa.float64()), ("synthetic", pa.bool_())]
    + [(name, pa.string()) for name in ("data", "data_digest", "split", "device", "precision", "error")]
    + [(name, pa.string()) for name in ("checkpoint", "mlflow_run_id", "config", "model_sha256")]
    + [(name, pa.string()) for name in ("code", "commit", "command", "provenance")]
    + [("model_bytes", pa.int64()), ("old_code", pa.bool_())]
    + [
        (
            "curve",
            pa.list_(pa.struct([("step", pa.int64()), ("name", pa.string()), ("value", pa.float64())])),
        ),
        ("frame_scores", pa.list_(pa.struct([("frame", pa.string()), ("scores", _FRAME_SCORES)]))),
        ("faults", pa.map_(pa.string(), pa.bool_())),
        ("metrics", pa.map_(pa.string(), pa.string())),
    ]
)
COLUMNS = _SCHEMA.names


def read_table(path: Location) -> pa.Table:
    return pq.ParquetFile(pa.py_buffer(path.read_bytes()), page_checksum_verification=True).read()


@dataclass(frozen=True)
class StudyResults:
    out: Location
    plan: Plan
    by_trial: dict[str, TrialResult]
    run_ids: dict[str, str]
    without_files: frozenset[str] = frozenset()  # Trial ids, once `with_files_checked` has looked

    @property
    def folder(self) -> Location:
        return self.out / self.plan.name

    @property
    def further_scores(self) -> list[str]:
        """The names of the study's own metrics, and of a confidence's scores if any row has those."""
        confident = any(
            result.scores and CONFIDENCE_NAMES[0] in result.scores.further
            for result in self.by_trial.values()
        )
        return [*self.plan.metrics, *(CONFIDENCE_NAMES if confident else [])]

    def write(self) -> None:
        schema = pa.schema([*_SCHEMA, *((name, pa.float64()) for name in self.further_scores)])
        for name, cells in ((REFERENCES_FILE, self.plan.references), (RESULTS_FILE, self.plan.trials)):
            table = pa.Table.from_pylist([self._row(cell) for cell in cells], schema)
            for key in dict.fromkeys(key for cell in self.plan.trials for key in cell.factors | cell.sampled):
                table = table.append_column(
                    key, pa.array([(cell.factors | cell.sampled).get(key) for cell in cells])
                )
            with atomic_path(self.folder / name) as scratch:
                described = table.replace_schema_metadata({"dcae": self.plan.model_dump_json()})
                pq.write_table(described, scratch, write_page_checksum=True)

    @classmethod
    def read(cls, folder: Location) -> StudyResults:
        try:
            tables = [read_table(folder / name) for name in (RESULTS_FILE, REFERENCES_FILE)]
            plan = Plan.parse((tables[0].schema.metadata or {})[b"dcae"], folder / RESULTS_FILE)
            rows = {
                row["trial_id"]: row for table in tables for row in table.to_pylist(maps_as_pydicts="strict")
            }
            by_trial = {cell.trial_id: _result(rows[cell.trial_id]) for cell in plan.cells}
        except (OSError, KeyError, ValueError, Damaged, pa.ArrowException) as error:
            raise Damaged(f"The results in {folder} are damaged. Run the study's command again.") from error
        run_ids = {trial_id: row["mlflow_run_id"] for trial_id, row in rows.items() if row["mlflow_run_id"]}
        # By the name of its folder, which the user may have changed
        return cls(folder.parent, plan.model_copy(update={"name": folder.name}), by_trial, run_ids)

    @classmethod
    def read_if_whole(cls, folder: Location) -> StudyResults | None:
        try:
            return cls.read(folder)
        except Damaged:
            return None

    def with_files_checked(self) -> StudyResults:
        cells = self.plan.trials
        gone = threaded(lambda cell: files_are_gone(self.out, cell, self.by_trial[cell.trial_id]), cells)
        ids = (cell.trial_id for cell, is_gone in zip(cells, gone, strict=True) if is_gone)
        return replace(self, without_files=frozenset(ids))

    def checkpoint(self, cell: Cell) -> str | None:
        """Relative to the results folder, so that it holds wherever that is moved."""
        if (
            cell.reference
            or self.by_trial[cell.trial_id].state != "complete"
            or cell.trial_id in self.without_files
        ):
            return None
        return str(TrialFolder.of(self.out, cell.model_id or cell.trial_id).model).removeprefix(
            f"{self.out}/"
        )

    def _row(self, cell: Cell) -> dict[str, Any]:
        result = self.by_trial[cell.trial_id]
        origin = result.provenance
        return {
            **cell.model_dump(),
            **result.model_dump(),
            **(result.scores.by_name() if result.scores else {}),
            "group": cell.group,
            "collapsed": result.scores.collapsed if result.scores else None,
            **result.faults,
            "rmse_m": result.scores.rmse_mm / 1000 if result.scores else None,
            "steps": result.curve[-1].step if result.state == "pruned" else cell.steps,
            "frames": len(result.frame_scores),
            **self.plan.data.columns(),
            "checkpoint": self.checkpoint(cell),
            "mlflow_run_id": self.run_ids.get(cell.trial_id),
            **(origin.model_dump(include={"code", "commit", "command"}) if origin else {}),
            "provenance": origin and origin.model_dump_json(),
        }


def is_outdated(folder: Location) -> bool:
    """Whether its table, which must be whole, has an earlier format version."""
    return json.loads(read_table(folder / RESULTS_FILE).schema.metadata[b"dcae"])["version"] < FORMAT_VERSION


def files_are_gone(out: Location, cell: Cell, result: TrialResult) -> bool:
    """Whether a trial that has finished has since lost its record, or its model or a part of that."""
    if result.state not in ("complete", "diverged"):
        return False
    has_model = TrialFolder.of(out, cell.model_id or cell.trial_id).has_model(result)
    return not (
        TrialFolder.of(out, cell.trial_id).record.exists() and (has_model or result.state == "diverged")
    )


def _result(row: dict[str, Any]) -> TrialResult:
    if "provenance" not in row:
        return TrialResult.model_validate(TrialResult.migrated(row))
    return TrialResult.model_validate(row | {"provenance": json.loads(row["provenance"] or "null")})
