"""Running a trial again from its record: the same data, and a word on what is no longer the same."""

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform import identity
from dcae_platform.console import PROGRESS, say
from dcae_platform.data.dataset import Data
from dcae_platform.data.label import DataLabel
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_storage.bucket import Location, children


def data_for_rerun(path: Location, record: TrialResult, config: RunConfig, given: str | None) -> Data:
    """The frames that the trial of this record read, unless others are given."""
    folder, origin = TrialFolder(path.parent), record.provenance
    label = folder.data_of(record)
    manifests = children(folder.path.parent.parent / "manifests")
    stored = [
        each
        for each in manifests
        if label and each.name.startswith(label.digest) and each.suffix == ".parquet"
    ]
    source: Location | str | None = given
    if not (given or (origin and origin.data_path is None)):  # Which stands for the built-in scenes
        source = stored[0] if len(stored) == 1 else origin.data_path if origin else None
        if not source:
            raise UsageError(f"{path} does not say where its data lies. Give --data.")
    opener = Data.open_rooms if label and _is_of_rooms(label, source) else Data.open
    as_before = label.score_on if label and not (given or label.selects) else "auto"
    data = opener(source, PROGRESS, score_on=as_before)
    if label and label.selects:
        data = data.for_selection(label.score_on, PROGRESS)
    if label and data.label(config).digest != label.digest:
        if not given:
            raise UsageError(
                f"The data of {path} has changed since that trial. To train on it as it is, give --data."
            )
        say(f"This is other data than that of {path}.")
    if origin and origin.code != identity.code(data.layout, config.method.name).digest:
        then = f", at commit {origin.commit}" if origin.commit else ""
        say(f"The code has changed since that trial ran{then}, so its scores may differ.")
    return data


def _is_of_rooms(label: DataLabel, source: object) -> bool:
    """Whether the built-in rooms were its data, or did its training."""
    return label.synthetic_training or (label.indoor and source is None)
