"""Links that open MLflow on a study's trials.

A link cannot name columns itself. It can name a saved view, which is a tag of the experiment.
"""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

from dcae_platform.tracking import store
from dcae_storage.bucket import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient

_VIEW = "dcae-trials"
_COLUMNS = ("params.`variant`", "params.`seed`", "metrics.`rmse_mm`", "tags.`state`")


def run_pages(out: Location) -> dict[str, str]:
    """The path of each study's table of runs. MLflow's other links open a view for language models."""
    client = store.connect(out)
    return {
        each.name: f"/#/experiments/{each.experiment_id}/runs?workflowType=machine_learning"
        + f"&viewStateShareKey={_VIEW}" * _save_view(client, each.experiment_id)
        for each in client.search_experiments(filter_string="name != 'Default'")
    }


def _save_view(client: MlflowClient, experiment_id: str) -> bool:
    """Of the latest command's trials, since earlier ones may have had other data or budgets."""
    from mlflow import MlflowException

    if not (parents := store.search(client, experiment_id, "tags.study_key != ''")):
        return False
    latest = max(parents, key=lambda run: (run.info.status == "RUNNING", run.info.end_time or 0))
    view = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{latest.info.run_id}'",
        # In any order but by date, MLflow does not fold the trials under their parent.
        "orderByKey": "metrics.`rmse_mm`",
        "orderByAsc": True,
        "selectedColumns": _COLUMNS,
    }
    with suppress(MlflowException):  # A store that is not ours to write
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))
        return True
    return False
