"""A study's record: results.parquet for its trials, references.parquet for the rows they are set against."""

from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcae_core.errors import UsageError
from dcae_core.metrics import SCORE_NAMES
from dcae_platform.plan import Cell, Plan
from dcae_platform.trial import TrialFolder, TrialResult
from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location

RESULTS_FILE, REFERENCES_FILE = "results.parquet", "references.parquet"

_SCORES = [(name, pa.float64()) for name in SCORE_NAMES]
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("trial_id", "variant", "group", "supervision", "inputs")]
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
    + [(name, pa.string()) for name in ("checkpoint", "mlflow_run_id", "config")]
    + [
        (
            "curve",
            pa.list_(pa.struct([("step", pa.int64()), ("name", pa.string()), ("value", pa.float64())])),
        ),
        ("frame_scores", pa.list_(pa.struct([("frame", pa.string()), ("scores", pa.struct(_SCORES))]))),
    ]
)


def read_table(path: Location) -> pa.Table:
    return pq.ParquetFile(pa.py_buffer(path.read_bytes())).read()


@dataclass(frozen=True)
class StudyResults:
    out: Location
    plan: Plan
    by_trial: dict[str, TrialResult]
    run_ids: dict[str, str]

    @property
    def folder(self) -> Location:
        return self.out / self.plan.name

    def write(self) -> None:
        for name, cells in ((REFERENCES_FILE, self.plan.references), (RESULTS_FILE, self.plan.trials)):
            table = pa.Table.from_pylist([self._row(cell) for cell in cells], _SCHEMA)
            for key in dict.fromkeys(key for cell in self.plan.trials for key in cell.factors | cell.sampled):
                table = table.append_column(
                    key, pa.array([(cell.factors | cell.sampled).get(key) for cell in cells])
                )
            with atomic_path(self.folder / name) as scratch:
                pq.write_table(table.replace_schema_metadata({"dcae": self.plan.model_dump_json()}), scratch)

    @classmethod
    def read(cls, folder: Location) -> "StudyResults":
        try:
            tables = [read_table(folder / name) for name in (RESULTS_FILE, REFERENCES_FILE)]
            plan = Plan.parse((tables[0].schema.metadata or {})[b"dcae"], folder / RESULTS_FILE)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise UsageError(
                f"The results in {folder} are damaged. Run the study's command again."
            ) from error
        rows = {row["trial_id"]: row for table in tables for row in table.to_pylist()}
        return cls(
            folder.parent,
            plan,
            {trial_id: TrialResult.model_validate(row) for trial_id, row in rows.items()},
            {trial_id: row["mlflow_run_id"] for trial_id, row in rows.items() if row["mlflow_run_id"]},
        )

    def _row(self, cell: Cell) -> dict[str, Any]:
        result = self.by_trial[cell.trial_id]
        has_model = result.state == "complete" and not cell.reference
        return {
            **cell.model_dump(),
            **result.model_dump(),
            **(asdict(result.scores) if result.scores else {}),
            "group": cell.group,
            "collapsed": result.scores.collapsed if result.scores else None,
            "constant_mapping": result.constant_mapping,
            "rmse_m": result.scores.rmse_mm / 1000 if result.scores else None,
            "steps": result.curve[-1].step if result.state == "pruned" else cell.steps,
            "frames": len(result.frame_scores),
            **self.plan.data.columns(),
            "checkpoint": str(TrialFolder.of(self.out, cell.model_id or cell.trial_id).model)
            if has_model
            else None,
            "mlflow_run_id": self.run_ids.get(cell.trial_id),
        }
