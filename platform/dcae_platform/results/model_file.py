"""OUT/model.safetensors, where `dcae train` leaves a copy of its model. Only such a copy is ever replaced."""

from dcae_core.errors import UsageError
from dcae_platform.records.trial import TrialFolder, sha256_of
from dcae_platform.results.table import StudyResults
from dcae_storage import atomic
from dcae_storage.bucket import Location, children, size_of


def model_path(out: Location) -> Location:
    return TrialFolder(out).model


def original_of(study: Location) -> Location | None:
    """The trial's model that the file beside this study's folder is a copy of. None if there is no file.

    Any other file is refused, since it may be the only one of its kind.
    """
    out = study.parent
    if not (path := model_path(out)).exists():
        return None
    last = StudyResults.read_if_whole(study)
    likely = (
        [TrialFolder.of(out, cell.model_id or cell.trial_id) for cell in last.plan.trials] if last else []
    )
    digest, size = "" if path.is_dir() else sha256_of(path), size_of(path)
    for folder in (*likely, *(TrialFolder(each) for each in children(out / "trials") if each.is_dir())):
        if size_of(folder.model) == size > 0 and sha256_of(folder.model) == digest:
            return folder.model
        if (result := folder.result()) and result.model_sha256 == digest:
            atomic.copy(path, folder.model)  # The original is damaged.
            return folder.model
    for folder in likely:  # A copy that was cut short holds nothing of its own.
        if digest and folder.model.exists() and folder.model.read_bytes().startswith(path.read_bytes()):
            atomic.copy(folder.model, path)
            return folder.model
    raise UsageError(
        f"Training would replace {path}, of which {out} has no other copy. Move it, or give another --out."
    )
