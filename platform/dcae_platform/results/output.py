"""Where results go."""

from pathlib import Path

from dcae_core.errors import UsageError
from dcae_storage.bucket import BucketPath, Location, children, location


def resolve_out(given: str | Path | None) -> Location:
    """A folder that outlives the job.

    With `--working-dir`, a job runs in a copy that Ray evicts. The default then moves to the home folder.
    """
    out = location(given or "results")
    if not isinstance(out, BucketPath) and "runtime_resources" in out.parts:
        if given is not None:
            raise UsageError(
                f"--out {given} is inside this job's working directory, which Ray will evict. "
                "Give an absolute path."
            )
        out = Path.home() / "dcae-results"
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file. Give a folder.")
    return out


def study_lock(folder: Location) -> Location:
    return folder / ".lock"


def holding(out: Location, name: str) -> list[Location]:
    """The folders in `out` that hold a file of this name."""
    return [folder for folder in children(out) if (folder / name).exists()]


def studies_in(out: Location, name: str) -> list[Location]:
    if not (folders := holding(out, name)):
        raise UsageError(f"No study under {out} has a {name}. Give the --out that the study ran with.")
    return folders
