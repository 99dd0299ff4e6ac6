"""Where MLflow keeps the runs, and serving them."""

import logging
import os
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from dcae_core.errors import UsageError
from dcae_platform.tracking.relocation import ARTIFACTS, detach_default, relocate
from dcae_storage import atomic
from dcae_storage.bucket import Location
from dcae_storage.hashes import content_hash
from dcae_storage.locations import cache_folder, path_key

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# MLflow reads the first two when it is imported, and otherwise reports its use and fetches a catalogue.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # A request sent twice can create a run, or log a step, twice.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def tracking_uri(out: Location) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite(_database(out))


def is_own(out: Location) -> bool:
    """Whether the store serves this results folder and no other."""
    return not os.environ.get("MLFLOW_TRACKING_URI")


def follow_move(out: Location) -> None:
    """Make the folder's own store find its artifacts where the folder is now."""
    if (database := _database(out)).exists():
        try:
            relocate(database, _folder(out))
        except sqlite3.DatabaseError as error:
            raise UsageError(
                f"Cannot use {database} ({error}). Delete it; each study's command fills it again."
            ) from error


def configure() -> None:
    """MLflow reads its settings from the environment, some of them at every request."""
    os.environ.update(_ENVIRONMENT | dict(os.environ))


def connect(out: Location) -> MlflowClient:
    configure()
    from mlflow import MlflowClient

    for noisy in ("mlflow", "alembic"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)  # Their tracebacks can quote a password.
    if is_own(out) and not (database := _database(out)).exists():
        # MLflow never opens a database whose creation was cut short, or that two processes created.
        with FileLock(database.with_name(".mlflow.lock")):
            if not database.exists():
                with atomic.atomic_path(database) as scratch:
                    _make_empty(scratch)
    if is_own(out):
        follow_move(out)
    return MlflowClient(tracking_uri(out))


def _make_empty(database: Path) -> None:
    """MLflow takes seconds to make its tables, so the cache keeps a copy, under the hash of its content."""
    import mlflow

    folder = cache_folder() / "mlflow" / f"empty-{mlflow.__version__}"
    for kept in folder.glob("*.db"):
        with suppress(OSError):
            if content_hash(content := kept.read_bytes()) == kept.stem:
                database.write_bytes(content)
                return
            kept.unlink()
    mlflow.MlflowClient(_sqlite(database)).search_experiments()
    detach_default(database)
    with suppress(OSError):  # A study needs no cache.
        atomic.copy(database, folder / f"{content_hash(database.read_bytes())}.db")


def exists(out: Location) -> bool:
    return not is_own(out) or _database(out).exists()


def require(out: Location, flag: str) -> None:
    if not exists(out):
        here = (
            "" if _folder(out) == out else " Its command, run on this machine, fills one and trains nothing."
        )
        raise UsageError(f"There is no mlflow.db for {out}. Give the study's results folder as {flag}.{here}")


def open_experiment(client: MlflowClient, name: str, out: Location) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        served = _is_server(tracking_uri(out))  # Then the server says where its artifacts go.
        return client.create_experiment(name, None if served else (_folder(out) / ARTIFACTS).as_uri())
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def search(client: MlflowClient, experiment_id: str, condition: str) -> list[Run]:
    page = client.search_runs([experiment_id], condition)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment_id], condition, page_token=page.token)
        runs += page
    return runs


def require_servable(out: Location) -> None:
    if _is_server(tracking_uri(out)):
        raise UsageError("MLFLOW_TRACKING_URI names a server, which holds the runs. Open that in a browser.")
    require(out, "--out")


def ui_command(out: Location, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that serve the results on loopback."""
    uri, folder = tracking_uri(out), _folder(out)
    flags = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    flags += ["--artifacts-destination", str(folder / ARTIFACTS), "--uvicorn-opts", "--log-level warning"]
    secret = {"MLFLOW_BACKEND_STORE_URI": uri}  # Other users can read a command line.
    return [sys.executable, "-m", "mlflow", "server", *flags], _ENVIRONMENT | dict(os.environ) | secret


def artifacts_folder(out: Location) -> Path:
    return _folder(out) / ARTIFACTS


def _database(out: Location) -> Path:
    """That of a folder which is not ours to write, such as a colleague's, is opened as a copy."""
    database = _folder(out) / "mlflow.db"
    if not database.exists() or (os.access(database, os.W_OK) and os.access(database.parent, os.W_OK)):
        return database
    copy = cache_folder() / "mlflow" / path_key(out) / f"{database.stat().st_mtime_ns}.db"
    if not copy.exists():
        atomic.copy(database, copy)
    return copy


def _folder(out: Location) -> Path:
    """SQLite cannot live in a bucket. The runs only mirror the results, so the driver's cache will do."""
    return out if isinstance(out, Path) else cache_folder() / "mlflow" / path_key(out)


def _sqlite(path: Path) -> str:
    # "?" and "%" need quoting in a URL. With a plain "sqlite:", MLflow would create the quoted folder too.
    return f"sqlite+pysqlite:///{quote(str(path))}"


def _is_server(uri: str) -> bool:
    return uri.startswith(("http:", "https:", "databricks"))
