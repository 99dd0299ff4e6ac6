"""Pictures of a study's worst frames. The driver draws them, since no trial knows how the others fared."""

from collections.abc import Callable

import torch

from dcae_core.batch import Prediction
from dcae_core.config import RunConfig
from dcae_core.data.source import ALL
from dcae_core.evaluator import complete
from dcae_core.trainer import Start
from dcae_platform.console import PROGRESS, say
from dcae_platform.records.trial import read_checkpoint
from dcae_platform.report import choice
from dcae_platform.report.pictures import Painter, is_pictured
from dcae_platform.report.summary import summarise
from dcae_platform.results.table import StudyResults
from dcae_platform.run.preparation import Prepared
from dcae_platform.worker.work import stored_method

_CPU = torch.device("cpu")


def draw_worst_frames(study: Prepared, results: StudyResults) -> None:
    """Those that are drawn already cost nothing. A search has none, since its rerun has the pictures."""
    if results.plan.search:
        return
    cells = [cell for _, cell in choice.pictured_rows(summarise(results))]
    ranked = choice.worst_first(results, cells)
    worst = ranked[: choice.worst_count(len(cells), len(ranked))]
    painters, faults = dict[str, Painter](), []
    for cell in PROGRESS.track(cells, len(cells), "Drawing the worst frames"):
        folder, indices = study.folder(cell.trial_id), choice.frame_indices(results, cell)
        lacking = [indices[name] for name in worst if name in indices]
        if not (lacking := [index for index in lacking if not is_pictured(folder, index)]):
            continue
        try:
            config, predict = _predictor(study, cell.trial_id)
            if (scoring := repr((config.evaluation, config.budget.validation_frames))) not in painters:
                painters[scoring] = Painter(study.data, config)
            for index in lacking:
                painters[scoring].draw(folder, index, predict(index), indoor=results.plan.data.indoor)
        except Exception as error:  # Such as a method that needs a GPU. The scores must still be reported.
            faults.append(f"{cell.label} ({type(error).__name__}: {error})")
    if faults:
        say(f"The worst frames could not be drawn for {len(faults):,} of the rows, such as {faults[0]}.")


def _predictor(study: Prepared, trial_id: str) -> tuple[RunConfig, Callable[[int], Prediction]]:
    if outside := next((row for row in study.outside if row.id == trial_id), None):
        return outside.config, outside.predict
    trial = study.trials[trial_id]
    config, trained = trial.config, study.folder((trial.model or trial).id)
    init = study.store.starts.place(config.init) if config.init and not config.trains else None
    method = stored_method(config, trained, _CPU, Start(init=read_checkpoint(init) if init else None))
    frames = study.data.validation(config, build_cache=False)

    def predict(index: int) -> Prediction:
        image = frames.image(index, ALL, ALL) if method.config.inference_image else None
        return complete(method, frames.sparse_m(index, ALL, ALL), image, _CPU, frames.intrinsics(index))

    return config, predict
