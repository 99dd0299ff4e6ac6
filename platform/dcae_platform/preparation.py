"""From a study to its plan, with every check that needs no compute."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from dcae_core.config import RunConfig
from dcae_core.effective import effective
from dcae_core.errors import UsageError
from dcae_core.trainer import initial_method
from dcae_platform import identity, plan
from dcae_platform.conditions import Asked, conditions
from dcae_platform.console import PROGRESS
from dcae_platform.data import Data, reading
from dcae_platform.data_label import DataLabel
from dcae_platform.placement import Request
from dcae_platform.plan import Cell, Plan
from dcae_platform.precision import AutoPrecision
from dcae_platform.study import Ablation, Run, Study
from dcae_platform.study_folder import require_own_folder
from dcae_platform.trial import TrialFolder, TrialResult
from dcae_platform.trial_store import Options, Trial, TrialStore
from dcae_storage.bucket import Location


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    trials: dict[str, Trial]  # By id: of the cells, and of any model that they only score
    data: Data
    store: TrialStore
    precision: AutoPrecision
    request: Request

    @property
    def out(self) -> Location:
        return self.store.out

    def folder(self, trial_id: str) -> TrialFolder:
        return TrialFolder.of(self.out, trial_id)

    def result(self, trial_id: str) -> TrialResult | None:
        return self.plan.pruned(self.out, trial_id) or self.store.result(trial_id)

    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not self.store.result(trial.id)]


def open_data(study: Study, path: Location | str | None) -> Data:
    return (Data.open_rooms if study.scenes == "rooms" else Data.open)(path, PROGRESS)


def check_runs(configs: Collection[RunConfig], data: Data, request: Request) -> list[str]:
    """Refuse what could not run, and return what the reader of a table should know of the training data."""
    for config in {c.method: c for c in configs if c.method.imagenet_weights}.values():
        initial_method(config, torch.device("cpu"))  # The weights must fit.
    distinct = {(reading(c), c.evaluation.scan_lines): c for c in configs}.values()
    for config in distinct:
        if config.trains and config.budget.batch_size % request.workers:
            raise UsageError(
                f"A batch of {config.budget.batch_size} cannot be split evenly among {request.workers} "
                "workers. Change --workers, or --set budget.batch_size to a multiple of it."
            )
        data.require(config)
    return list(dict.fromkeys(filter(None, map(data.left_out, distinct))))


def shared_settings(base: RunConfig, crossed: Collection[str] = ()) -> dict[str, Any]:
    """The same for every run of a study, whichever seeds and levels of its factors that run takes."""
    return {
        key: value for key, value in base.flat().items() if key not in {*crossed, "seed"} - {"method.name"}
    }


def open_store(
    settings: dict[str, Any], data: Data, label: DataLabel, out: Location, request: Request, options: Options
) -> tuple[TrialStore, AutoPrecision, str]:
    """The store, what `auto` stands for in a study of these shared settings, and that study's key."""
    asks = settings.get("precision", "auto") == "auto" and not options.dry_run
    precision = AutoPrecision.of(out, identity.key_of(settings, label), request, ask_cluster=asks)
    if settings.get("precision") == "auto":
        settings = settings | {"precision": precision.value}
    key = identity.key_of(settings, label, identity.code(settings["method.name"]).digest)
    return TrialStore(out, label, data.largest_crop, precision.value, options), precision, key


def prepare(
    study: Ablation,
    budget_name: str,
    seeds: int,
    data: Data | Location | str | None,
    out: Location,
    request: Request,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    only: Collection[str] = (),
) -> Prepared:
    """`only` names the variants to run. The table then keeps the finished trials of the others."""
    runs = (study.only(only) if only else study).expand(seeds)
    data = data if isinstance(data, Data) else open_data(study, data)
    remarks, label = (
        check_runs([effective(run.config) for run in runs], data, request),
        data.label(study.base),
    )
    require_own_folder(out / study.name)
    store, precision, key = open_store(
        shared_settings(study.base, study.crossed), data, label, out, request, options
    )
    if only:
        study, runs = _with_finished(
            study, only, runs, store, Plan.read_if_whole(out / study.name / plan.FILE_NAME)
        )

    identified = [store.identify(run.config) for run in runs]
    cells = [
        Cell(
            trial_id=trial.id,
            model_id=trial.model.id if trial.model else None,
            variant=run.variant,
            factors=run.factors,
            seed=trial.config.seed,
            steps=trial.config.budget.steps,
            reference=run.reference,
            section=run.section,
            supervision=trial.config.supervision,
            inputs=trial.config.scored_method.inputs,
            old_code=trial.old_code,
        )
        for run, trial in zip(runs, identified, strict=True)
    ]
    varied = study.varied
    asked = [
        Asked(run.variant, [*varied[run.variant], *run.factors], run.config, trial.config)
        for run, trial in zip(runs, identified, strict=True)
        if not run.reference and run.config.seed == study.base.seed
    ]
    changes, idle = conditions(study.base, study.changes, asked)
    planned = Plan(
        name=study.name,
        question=study.question.strip(),
        key=key,
        code=identity.code().digest,
        baseline=study.compared_with,
        budget=f"{budget_name}: {asked[0].settled.budget}",
        data=label,
        published=study.published,
        cells=cells,
        changes=changes,
        small=study.small,
        axes=study.axes,
        remarks=remarks + idle,
    )
    trials = {each.id: each for trial in identified for each in (trial.model, trial) if each}
    return Prepared(planned, trials, data, store, precision, request)


def _with_finished(
    study: Ablation, only: Collection[str], asked: list[Run], store: TrialStore, earlier: Plan | None
) -> tuple[Ablation, list[Run]]:
    """The runs that were asked for, and those of the study's last table that are done and still valid."""
    shown = {(cell.variant, cell.trial_id) for cell in earlier.trials} if earlier else set()
    if not (earlier and (others := {variant for variant, _ in shown} & study.variants.keys())):
        return study.only(only), asked
    seeds = 1 + max(*(cell.seed for cell in earlier.trials), asked[-1].config.seed) - study.base.seed
    wanted = {(run.variant, run.config.seed) for run in asked if not run.reference}

    def stays(run: Run) -> bool:
        if (run.variant, run.config.seed) in wanted:
            return True
        trial = store.peek(run.config)
        return (run.variant, trial.id) in shown and store.result(trial.id) is not None

    kept = [run for run in study.only([*only, *others]).expand(seeds) if not run.reference and stays(run)]
    study = study.only({run.variant for run in kept})
    return study, [*(run for run in study.expand(1) if run.reference), *kept]
