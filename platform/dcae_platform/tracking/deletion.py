"""Finding and deleting the MLflow runs that mirror what is deleted from a results folder."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dcae_core.errors import UsageError
from dcae_platform.tracking import store
from dcae_storage.bucket import Location
from dcae_storage.locations import path_key

if TYPE_CHECKING:
    from mlflow import MlflowClient


@dataclass(frozen=True)
class Runs:
    client: MlflowClient
    ids: list[str]
    folders: list[Location]  # Of their artifacts, where those are the results folder's own

    def delete(self) -> None:
        for run_id in self.ids:
            self.client.delete_run(run_id)


def runs_of(out: Location, studies: Collection[str], trial_ids: Collection[str]) -> Runs | None:
    """All runs of the studies, and those of the trials in any study. A shared server keeps other folders'."""
    if not store.exists(out):
        return None
    client, ids = store.connect(out), []
    condition = "" if store.is_own(out) else f"tags.out_key = '{path_key(out)}'"
    try:
        for experiment in client.search_experiments():
            for run in store.search(client, experiment.experiment_id, condition):
                if experiment.name in studies or run.data.tags.get("trial_id") in trial_ids:
                    ids.append(run.info.run_id)
    except Exception as error:  # Its message could quote a password in the URI.
        raise UsageError(
            f"MLflow failed ({type(error).__name__}). Check MLFLOW_TRACKING_URI, or unset it."
        ) from error
    folders = (store.artifacts_folder(out) / run_id for run_id in ids)
    return Runs(client, ids, [folder for folder in folders if folder.exists()])
