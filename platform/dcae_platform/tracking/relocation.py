"""Keeping a results folder's own MLflow store true after the folder has moved.

MLflow stores each artifact's place as an absolute address, and has no call that changes one.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

ARTIFACTS = "mlartifacts"
_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def relocate(database: Path, folder: Path) -> None:
    """Point the artifacts that were stored beside the database at those in `folder`."""
    here = (folder / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (there,) in connection.execute(query, [f"file:%/{ARTIFACTS}"]).fetchall():
            for table, column in _COLUMNS.items() if there != here else ():
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:there) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:there) + 1) = :there || '/'",
                    {"here": here, "there": there},
                )


def detach_default(database: Path) -> None:
    """MLflow points a new store's first experiment at the working folder. Have `relocate` place it."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = ?", [f"file:///{ARTIFACTS}"])
