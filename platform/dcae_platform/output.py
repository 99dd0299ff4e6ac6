"""Where results go."""

from pathlib import Path

from dcae_core.errors import UsageError


def resolve_out(given: Path | None) -> Path:
    """An absolute folder that outlives the job.

    With `--working-dir`, a job runs in a copy that Ray evicts. The default then moves to the home folder.
    """
    out = (given or Path("results")).expanduser().resolve()
    if "runtime_resources" in out.parts:
        if given is not None:
            raise UsageError(
                f"--out {given} is inside this job's working directory, which Ray will evict. "
                "Give an absolute path."
            )
        out = Path.home() / "dcae-results"
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file. Give a folder.")
    return out


def studies_in(out: Path, holding: str) -> list[Path]:
    """The study folders under `out` that hold a file of this name."""
    folders = sorted(path.parent for path in out.glob(f"*/{holding}"))
    if not folders:
        raise UsageError(f"No study under {out} has a {holding}. Give the --out that the study ran with.")
    return folders
