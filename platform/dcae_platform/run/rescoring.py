"""A finished study's table on other frames. Each of its models is the start of a run of no steps."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from dcae_core import presets
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform import identity
from dcae_platform.inference.score_model import open_manifest, scoring_changes, unseen_data
from dcae_platform.placement import Request
from dcae_platform.plan import Cell
from dcae_platform.results.table import RESULTS_FILE, StudyResults
from dcae_platform.run import preflight, starts
from dcae_platform.run.outside import FILES, MODULE, outside_row
from dcae_platform.run.preparation import Prepared, check_runs, open_store
from dcae_platform.run.trial_store import Options, Trial
from dcae_platform.study import Ablation, Study, TorchModule
from dcae_platform.worker.own_metrics import Function
from dcae_storage.bucket import Location


def prepare_rescoring(
    folder: Location,
    data_path: str | None,
    split: str | None,
    changes: Mapping[str, Any],
    declared: Sequence[Study],
    metrics: Sequence[Function],
) -> Prepared:
    """`declared` are the studies in the user's file, with the metrics and modules that no table holds."""
    results, scoring = _finished(folder), scoring_changes(changes)
    source, out = results.plan, results.out
    declared = sorted(declared, key=lambda study: source.name.startswith(study.name))  # Its own counts last.
    functions = {each.__name__: each for study in declared for each in study.metrics}
    metrics = list((functions | {each.__name__: each for each in metrics}).values())
    rows = [row for study in declared if isinstance(study, Ablation) for row in study.references]
    modules = {row.name: row for row in rows if isinstance(row, TorchModule)}
    needed = {*source.metrics, *(cell.variant for cell in source.cells if cell.origin == MODULE)}
    if lacking := sorted(needed - {*modules, *(each.__name__ for each in metrics)}):
        raise UsageError(f"The table has your own {lacking[0]}. Give the study's file as --plugin.")
    if fixed := sorted(scoring.keys() & {key for cell in source.cells for key in cell.factors}):
        raise UsageError(f"{source.name} varies {fixed[0]} itself, so --set cannot change it.")

    cells = [cell for cell in source.cells if cell.origin != FILES]
    configs = [_scoring(cell, results).changed(scoring) for cell in cells]
    base, request, stored = configs[-1], Request(), starts.Starts(out)
    started = {
        config.init: cell.label
        for cell, config in zip(cells, configs, strict=True)
        if config.init and results.by_trial[cell.trial_id].state == "complete"
    }
    notes = {label: stored.notes(init) for init, label in started.items()}
    data = unseen_data(open_manifest(data_path), split, notes)
    place = data.manifest.root.name if data_path else "streets"
    name = re.sub(
        r"[^\w-]+",
        "_",
        "_".join([source.name, "on", place, *filter(None, [split]), *map(_short, changes.items())]),
    )
    settings = base.flat() | {"init": None, "rescoring": source.key}
    store, precision, key = open_store(
        Study(name, base, metrics=metrics), settings, data, out, request, Options()
    )
    check_runs(configs, data, request)

    planned, trials, outside = [], dict[str, Trial](), []
    for cell, config in zip(cells, configs, strict=True):
        if cell.origin == MODULE:
            outside.append(row := outside_row(modules[cell.variant], config, data, store))
            planned.append(cell.model_copy(update={"trial_id": row.id}))
        elif results.by_trial[cell.trial_id].state == "diverged":
            # It stays in the table, where leaving it out would flatter its variant.
            store.record(cell.trial_id, results.by_trial[cell.trial_id])
            trials[cell.trial_id] = Trial(cell.trial_id, config)
            planned.append(cell)
        else:
            trial = store.identify(config)
            trials[trial.id] = trial
            model_id = None if cell.reference else cell.model_id or cell.trial_id
            planned.append(cell.model_copy(update={"trial_id": trial.id, "model_id": model_id}))
    left_out = dict.fromkeys(cell.variant for cell in source.cells if cell.origin == FILES)
    plan = source.model_copy(
        update={
            "name": name,
            "key": key,
            "code": identity.code(data.layout).digest,
            "data": data.label(base),
            "scenes": data.scenes(base),
            "trained_on": source.trained_on or source.data,
            "published": None,
            "cells": planned,
            "changes": source.changes | dict(changes),
            "metrics": [metric.name for metric in store.metrics],
            "remarks": [
                *source.remarks,
                *(f"{each} is left out, since its predictions are of other frames." for each in left_out),
            ],
        }
    )
    prepared = Prepared(plan, trials, data, store, precision, request, outside=outside)
    preflight.try_methods([trial.config for trial in prepared.pending()], data, request.workers)
    return prepared


def _short(change: tuple[str, Any]) -> str:
    return f"{change[0].partition('.')[2]}_{change[1]}"


def _finished(folder: Location) -> StudyResults:
    if not (folder / RESULTS_FILE).exists():
        raise UsageError(f"{folder} holds no finished study. Give a folder such as results/NAME.")
    results = StudyResults.read(folder).with_files_checked()
    if results.plan.search:
        raise UsageError(
            f"A search's trials are not comparable. Give {folder.parent / results.plan.rerun_name}."
        )
    if results.without_files or any(result.state == "failed" for result in results.by_trial.values()):
        raise UsageError(
            f"Some trials of {folder} have failed or lost their files. Run that study again first."
        )
    return results


def _scoring(cell: Cell, results: StudyResults) -> RunConfig:
    """The run that scores this cell's model as it stands."""
    if cell.origin == MODULE:
        return presets.named("nearest").untrained().changed(cell.factors)
    config = RunConfig.parsed(json.loads(results.by_trial[cell.trial_id].config))
    init = starts.of_trial(cell.model_id or cell.trial_id) if config.trains else config.init
    return config.untrained().changed({"init": init})
