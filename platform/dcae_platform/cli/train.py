"""`dcae train`: a study of one trial, so that it too resumes, is tracked and stands beside its references."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dcae_core.errors import UsageError
from dcae_platform.cli import shared


def train(
    method: Annotated[
        str | None, typer.Option(help="dcae (the default), dcae-plus, s2d, nlspn, another, or your own.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(help="A search's winner.json or a trial's result.json, in place of --method."),
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(help="A model to start from. Without --method or --config, its own run goes on."),
    ] = None,
    plugin: shared.PluginOption = None,
    data: shared.DataOption = None,
    out: shared.OutOption = None,
    budget: shared.BudgetOption = None,
    settings: shared.SetOption = None,
    score_on: shared.ScoreOnOption = None,
    workers: shared.WorkersOption = 1,
    gpus: shared.GpusOption = None,
    cpus: shared.CpusOption = None,
    wait: shared.WaitOption = False,
    cache: shared.CacheOption = True,
    accept_old_code: shared.AcceptOption = False,
    as_json: shared.JsonOption = False,
) -> None:
    """Train one model on Ray Train, and leave it in OUT/model.safetensors."""
    from dcae_core import presets
    from dcae_platform import plugins
    from dcae_platform.api import default_budget
    from dcae_platform.cli.evaluate import print_scores
    from dcae_platform.cli.output import conclude
    from dcae_platform.console import say
    from dcae_platform.data.dataset import Data
    from dcae_platform.model import read_checkpoint
    from dcae_platform.placement import Request
    from dcae_platform.records.trial import TrialFolder
    from dcae_platform.results.model_file import model_path, original_of
    from dcae_platform.results.output import resolve_out
    from dcae_platform.run.config_file import read_config
    from dcae_platform.run.preparation import prepare
    from dcae_platform.run.rerun import data_for_rerun
    from dcae_platform.run.runner import run_study
    from dcae_platform.run.starts import from_record
    from dcae_platform.run.trial_store import Options
    from dcae_platform.study import Ablation
    from dcae_storage import atomic
    from dcae_storage.bucket import location

    if method and config:
        raise UsageError("Give --method or --config, not both.")
    if init in presets.SHIPPED and not config:
        method = method or init  # Its own run was on simulated ground truth.
    if plugin:
        plugins.load(plugin)
    source: Data | str | None = data
    if config:
        name, file = Path(config).stem, read_config(location(config))
        base = file.config
        if file.record:
            base = from_record(base, location(config))
            name, source = presets.name_of(base), data_for_rerun(location(config), file.record, base, data)
    elif init and not method:
        earlier_run = read_checkpoint(init, out)
        # On the next seed, or it would see the very crops that it has seen.
        base = earlier_run.config.changed({"seed": earlier_run.config.seed + 1, "precision": "auto"})
        name = presets.name_of(base)
        budget = budget or (default_budget(data) if "imported" in earlier_run.notes else None)
    else:
        name, budget = method or "dcae", budget or default_budget(data)
        base = presets.named(name)
    study = Ablation(
        "train", base.changed({"init": init}) if init else base, {name: {}}, score_on=score_on or "auto"
    ).configured(budget, shared.parse_changes(settings))
    folder, request = resolve_out(out), Request(workers, cpus, gpus, wait=wait)
    original_of(folder / study.name)  # A refusal must come before the training.
    prepared = prepare(
        study, budget or "as in the config", 1, source, folder, request, Options(accept_old_code)
    )
    say(f"{name} on {prepared.plan.conditions}")
    results = run_study(prepared, cache=cache, on_train=True)

    [cell] = results.plan.trials
    result, model, earlier = results.by_trial[cell.trial_id], model_path(folder), original_of(results.folder)
    trained = TrialFolder.of(folder, cell.model_id or cell.trial_id).model
    if result.scores:
        atomic.copy(trained, model)
    else:
        model.unlink(missing_ok=True)  # Or it would pass for the model of the new report.
    if earlier and earlier != trained:
        say(f"The model that was in {model} is kept as {earlier}.")
    conclude(results, stderr=as_json)
    if not result.scores:
        sys.exit(f"Error: {result.error} Lower optimizer.learning_rate with --set.")
    print(f"Model:  {model} ({result.parameters:,} parameters)", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        context = results.plan.data.columns() | {
            "supervision": cell.supervision,
            "inputs": cell.inputs,
            "checkpoint": str(model),
        }
        print_scores([frame.scores for frame in result.frame_scores], context, as_json=True)
