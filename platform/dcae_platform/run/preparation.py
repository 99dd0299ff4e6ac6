"""From a study to its plan, with every check that needs no compute."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from dcae_core.config import RunConfig
from dcae_core.effective import effective
from dcae_core.errors import UsageError
from dcae_core.trainer import initial_method
from dcae_platform import identity, plan
from dcae_platform.console import PROGRESS
from dcae_platform.data.dataset import Data, reading
from dcae_platform.design import Design, looks_up_to
from dcae_platform.placement import Request
from dcae_platform.plan import Cell, Plan, RowKey, row_key
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_platform.results.study_folder import require_own_folder
from dcae_platform.run import preflight, starts
from dcae_platform.run.conditions import Asked, conditions
from dcae_platform.run.outside import OutsideRow, frozen_origin, outside_row
from dcae_platform.run.precision import AutoPrecision
from dcae_platform.run.stages import stage_studies
from dcae_platform.run.trial_store import Options, Trial, TrialStore
from dcae_platform.study import MAX_TRIALS, Ablation, Frozen, Run, Study
from dcae_platform.worker.own_metrics import OwnMetric
from dcae_storage.bucket import Location


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    trials: dict[str, Trial]  # By id: of the cells, and of any model that they only score
    data: Data
    store: TrialStore
    precision: AutoPrecision
    request: Request
    stages: Sequence[Prepared] = ()  # The studies that train the models which this one starts from
    outside: Sequence[OutsideRow] = ()  # The rows that the driver scores itself
    asked: Collection[RowKey] = ()  # The rows that may get more seeds
    with_seeds: Callable[[Mapping[RowKey, int]], Prepared] | None = None  # The same study, grown

    @property
    def out(self) -> Location:
        return self.store.out

    def folder(self, trial_id: str) -> TrialFolder:
        return TrialFolder.of(self.out, trial_id)

    def result(self, trial_id: str) -> TrialResult | None:
        return self.plan.pruned(self.out, trial_id) or self.store.result(trial_id)

    def needs_training(self, trial: Trial) -> bool:
        return trial.config.trains_here and not self.store.finished(trial.id)

    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not self.store.result(trial.id)]

    def require_unseen_in(self, data: Data) -> None:
        """Refuse this stage if it, or what it starts from, trains on frames that are scored in `data`."""
        configs = [trial.config for trial in self.trials.values() if trial.config.trains]
        for config in {reading(config): config for config in configs}.values():
            data.require_unseen(self.data.notes(config), self.plan.name)
        for init in {
            config.init for config in configs if config.init and not starts.trial_of(config.init, self.out)
        }:
            data.require_unseen(self.store.starts.checkpoint(init).notes, f"the start of {self.plan.name}")
        for stage in self.stages:
            stage.require_unseen_in(data)


def open_data(study: Study, path: Location | str | None) -> Data:
    opener = Data.open_rooms if study.scenes == "rooms" else Data.open
    return opener(path, PROGRESS, score_on=study.score_on)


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
    study: Study, settings: dict[str, Any], data: Data, out: Location, request: Request, options: Options
) -> tuple[TrialStore, AutoPrecision, str]:
    """The store, what `auto` stands for in a study of these shared settings, and that study's key."""
    require_own_folder(out / study.name)
    label, metrics = data.label(study.base), [OwnMetric.of(function) for function in study.metrics]
    preflight.try_metrics(metrics, study.base.untrained(), data)
    asks = settings.get("precision", "auto") == "auto" and not options.dry_run
    precision = AutoPrecision.of(out, identity.key_of(settings, label), request, ask_cluster=asks)
    store = TrialStore(out, label, data.layout, data.largest_crop, precision.value, options, metrics)
    if settings.get("precision") == "auto":
        settings = settings | {"precision": precision.value}
    if settings.get("init"):
        settings = settings | {"init": store.starts.name(settings["init"])}
    return (
        store,
        precision,
        identity.key_of(settings, label, identity.code(data.layout, settings["method.name"]).digest),
    )


def check_starts(configs: Collection[RunConfig], data: Data, store: TrialStore) -> list[str]:
    """Refuse a checkpoint that does not fit, or that has seen the scored frames. Returns remarks."""
    remarks, checked = [], set[str]()
    for config in {(c.init, c.method.model_dump_json()): c for c in configs if c.init}.values():
        checkpoint = store.starts.checkpoint(name := str(config.init))
        remarks.append(starts.fresh_parts(checkpoint, config.method, name))
        if name not in checked:
            checked.add(name)
            data.require_unseen(checkpoint.notes, name)
    return list(dict.fromkeys(filter(None, remarks)))


def prepare(
    study: Ablation,
    budget_name: str,
    seeds: int,
    data: Data | Location | str | None,
    out: Location,
    request: Request,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    only: Collection[str] = (),
    *,
    most_seeds: int = 0,
    counts: Mapping[RowKey, int] = {},
    winner_of: str | None = None,
) -> Prepared:
    """`only` names the variants to run. The table then keeps the finished trials of the others.

    Each row has `seeds`, or its number in `counts`. Open comparisons may go on to `most_seeds`.
    """
    runs = [
        run
        for run in (study.only(only) if only else study).expand(max([seeds, *counts.values()]))
        if run.config.seed - study.base.seed < counts.get(row_key(run.variant, run.factors), seeds)
    ]
    rows, goal = {row_key(run.variant, run.factors) for run in runs if not run.reference}, study.goal
    most_seeds = min(most_seeds, MAX_TRIALS // len(rows))
    design = Design(looks=looks_up_to(most_seeds) if most_seeds > seeds else [], margin=study.margin)
    grow = partial(prepare, study, budget_name, seeds, out=out, request=request, options=options, only=only)
    opened = data if isinstance(data, Data) else open_data(study, data)
    remarks = check_runs([effective(run.config) for run in runs], opened, request)
    store, precision, key = open_store(
        study, shared_settings(study.base, study.crossed), opened, out, request, options
    )
    label = opened.label(study.base)

    def with_stages(runs: list[Run]) -> tuple[list[Prepared], list[Run]]:
        stages, inits = [], dict[int, str]()
        for stage, its_data, variants in stage_studies(study, runs):
            by_seed = sorted(variants, key=lambda at: runs[at].config.seed)
            needed = {row_key(variants[at], {}): runs[at].config.seed - study.base.seed + 1 for at in by_seed}
            stages.append(prepare(stage, budget_name, 1, its_data, out, request, options, counts=needed))
            ids = {(cell.variant, cell.seed): cell.trial_id for cell in stages[-1].plan.trials}
            inits |= {at: starts.of_trial(ids[name, runs[at].config.seed]) for at, name in variants.items()}
        return stages, [
            replace(run, config=run.config.changed({"init": inits[at]})) if at in inits else run
            for at, run in enumerate(runs)
        ]

    if only:
        earlier = Plan.read_if_whole(out / study.name / plan.FILE_NAME)
        study, runs = _with_finished(study, only, runs, store, earlier, lambda runs: with_stages(runs)[1])
    runs = [_with_checkpoint(run, store) for run in runs]
    remarks += check_starts([run.config for run in runs], opened, store)
    check_runs([run.config for run in runs if run.outside], opened, request)
    stages, runs = with_stages(runs)
    for stage in stages:
        stage.require_unseen_in(opened)

    cells, trials, outside, asked, varied = [], dict[str, Trial](), [], [], study.varied
    for run in runs:
        if run.outside and not isinstance(run.outside, Frozen):
            outside.append(row := outside_row(run.outside, run.config, opened, store))
            cells.append(_cell(run, row.id, supervision="unknown", inputs=row.inputs, origin=row.origin))
            continue
        trial = store.identify(run.config)
        trials |= {each.id: each for each in (trial.model, trial) if each}
        facts = {"supervision": trial.config.supervision, "inputs": trial.config.scored_method.inputs}
        if run.outside:
            facts |= frozen_origin(store.starts.checkpoint(str(run.config.init)))
        cells.append(
            _cell(run, trial.id, model_id=trial.model and trial.model.id, old_code=trial.old_code, **facts)
        )
        if not run.reference and run.config.seed == study.base.seed:
            asked.append(Asked(run.variant, [*varied[run.variant], *run.factors], run.config, trial.config))
    changes, idle = conditions(study.base, study.changes, asked)
    planned = Plan(
        name=study.name,
        question=study.question.strip(),
        key=key,
        code=identity.code(opened.layout).digest,
        baseline=study.compared_with,
        budget=f"{budget_name}: {asked[0].settled.budget}",
        data=label,
        published=study.published,
        cells=cells,
        changes=changes,
        small=study.small,
        axes=study.axes,
        remarks=[*remarks, *idle, *_on_starts(runs, stages), *_on_reconstructions(runs)],
        metrics=[metric.name for metric in store.metrics],
        objective=goal,
        design=design,
        winner_of=winner_of,
        scenes=opened.scenes(study.base),
    )

    def with_seeds(more: Mapping[RowKey, int]) -> Prepared:
        return grow(opened, most_seeds=most_seeds, counts={**counts, **more}, winner_of=winner_of)

    prepared = Prepared(planned, trials, opened, store, precision, request, stages, outside, rows, with_seeds)
    preflight.try_methods([trial.config for trial in prepared.pending()], opened, request.workers)
    return prepared


def _cell(run: Run, trial_id: str, **facts: Any) -> Cell:
    return Cell(
        trial_id=trial_id,
        variant=run.variant,
        factors=run.factors,
        seed=run.config.seed,
        steps=run.config.budget.steps,
        reference=run.reference,
        section=run.section,
        start_of=run.start_of,
        shown=run.shown,
        **facts,
    )


def _with_checkpoint(run: Run, store: TrialStore) -> Run:
    """A frozen checkpoint is a run of no steps that starts from it."""
    if not isinstance(run.outside, Frozen):
        return run
    method = store.starts.checkpoint(path := os.fspath(run.outside.checkpoint)).config.method
    return replace(run, config=effective(run.config.changed({"method": method, "init": path})))


def _on_starts(runs: list[Run], stages: list[Prepared]) -> list[str]:
    """Which variants do not start from random weights."""
    told = {
        f"trials/{cell.trial_id}": f"the study {each.plan.title}"
        for each in stages
        for cell in each.plan.trials
    }
    variants: dict[str, dict[str, None]] = {}
    for run in (run for run in runs if run.config.init and not run.reference):
        start = next((told[key] for key in told if key in str(run.config.init)), f"{run.config.init}.")
        variants.setdefault(start, {})[run.variant] = None
    return [f"Fine-tuned ({'; '.join(names)}) from {start}" for start, names in variants.items()]


def _on_reconstructions(runs: list[Run]) -> list[str]:
    rows = [run for run in runs if not (run.start_of or run.outside)]
    marked = [run for run in rows if run.config.method.reconstruction]
    names = [run.variant for run in marked]
    variants = {run.variant for run in rows if not run.reference}
    if len(variants) > 1 and all(run.config.method.reconstruction for run in rows if not run.reference):
        names = ["every variant", *(run.variant for run in marked if run.reference)]
    listed = "; ".join(dict.fromkeys(names))
    return [f"Reconstructed by us, since the authors' details are not public: {listed}."] if names else []


def _with_finished(
    study: Ablation,
    only: Collection[str],
    asked: list[Run],
    store: TrialStore,
    earlier: Plan | None,
    with_inits: Callable[[list[Run]], list[Run]],
) -> tuple[Ablation, list[Run]]:
    """The runs that were asked for, and those of the study's last table that are done and still valid."""
    shown = {(cell.variant, cell.trial_id) for cell in earlier.trials} if earlier else set()
    if not (earlier and (others := {variant for variant, _ in shown} & study.variants.keys())):
        return study.only(only), asked
    seeds = (
        1
        + max(*(cell.seed for cell in earlier.trials), *(run.config.seed for run in asked))
        - study.base.seed
    )
    wanted = {(run.variant, run.config.seed) for run in asked if not run.reference}

    def stays(run: Run) -> bool:
        if (run.variant, run.config.seed) in wanted:
            return True
        trial = store.peek(run.config)
        return (run.variant, trial.id) in shown and store.finished(trial.id) is not None

    runs = [run for run in study.only([*only, *others]).expand(seeds) if not run.reference]
    kept = [run for run, resolved in zip(runs, with_inits(runs), strict=True) if stays(resolved)]
    study = study.only({run.variant for run in kept})
    return study, [*(run for run in study.expand(1) if run.reference), *kept]
