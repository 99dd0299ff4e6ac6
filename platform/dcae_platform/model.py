"""Loading a model, however the user names it."""

import os
import tempfile
from pathlib import Path

from dcae_core import presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError, unknown
from dcae_platform.console import say
from dcae_platform.inference.inputs import read_frame
from dcae_platform.inference.model import Model
from dcae_platform.plan import Objective
from dcae_platform.records.trial import TrialFolder
from dcae_platform.results.output import resolve_out
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_storage.bucket import Location, local_copy, location

__all__ = ["Model", "load", "read_checkpoint", "read_frame"]

_RUN = "runs:/"


def load(name: str | os.PathLike[str], results: str | Path | None = None) -> Model:
    """`name` is a checkpoint, a study's folder for its best trial, `runs:/ID`, or a method that is ready.

    Those are dcae-plus, with its shipped weights, and the methods without training.
    `results` is the --out whose MLflow store has that run. The model is on the GPU if there is one.
    """
    name = os.fspath(name)
    if name in presets.names() and not (config := presets.named(name)).method.learned:
        return Model.of(config)
    return Model.of(read_checkpoint(name, results))


def read_checkpoint(name: str, results: str | Path | None) -> Checkpoint:
    if name.startswith(_RUN):
        from dcae_platform.tracking.models import download_checkpoint

        with tempfile.TemporaryDirectory() as folder:
            run_id = name.removeprefix(_RUN).partition("/")[0]
            return Checkpoint.read(download_checkpoint(run_id, resolve_out(results), Path(folder)))
    with local_copy(_file(name)) as file:
        return Checkpoint.read(file)


def _file(name: str) -> Location:
    if name in presets.SHIPPED:  # Before any folder of that name, which ./NAME reaches
        return presets.SHIPPED[name]
    path = location(name)
    if path.exists() and not path.is_dir():
        return path
    if (inside := TrialFolder(path).model).exists():
        return inside
    if (path / RESULTS_FILE).exists():
        return _best(StudyResults.read(path))
    if name in presets.names():
        if not presets.named(name).method.learned:
            raise UsageError(f"{name} learns nothing, so it has no weights to store. Give a checkpoint.")
        raise UsageError(f"{name} must be trained first: dcae train --method {name}. Then give its file.")
    if path.exists():
        raise UsageError(f"{path} holds no model. Give a checkpoint, or a study's folder such as OUT/search.")
    ready = [each for each in presets.names() if not presets.named(each).method.learned]
    raise unknown("file or method", name, [*presets.SHIPPED, *ready])


def _best(results: StudyResults) -> Location:
    # A trial that scores another's model, on a thinner input, is not ranked with that.
    cells = [cell for cell in results.plan.trials if not cell.model_id] or results.plan.trials
    goal = results.plan.objective
    losses = ((goal.loss(results.by_trial[cell.trial_id].scores), cell) for cell in cells)
    scored = [(loss, cell) for loss, cell in losses if loss is not None]
    if not scored:
        raise UsageError(f"No trial of {results.folder} completed, so it has no best model.")
    loss, cell = min(scored, key=lambda pair: pair[0])
    value = (
        f"an RMSE of {loss:,.0f} mm"
        if goal == Objective()
        else f"{goal.name} {-loss if goal.maximise else loss:,.6g}"
    )
    say(f"The best of {results.plan.name} is {cell.label}, with {value}.")
    return TrialFolder.of(results.out, cell.model_id or cell.trial_id).model
