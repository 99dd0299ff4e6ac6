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
    config: Annotated[str | None, typer.Option(help="A search's winner.json, in place of --method.")] = None,
    plugin: shared.PluginOption = None,
    data: shared.DataOption = None,
    out: shared.OutOption = None,
    budget: shared.BudgetOption = None,
    settings: shared.SetOption = None,
    workers: shared.WorkersOption = 1,
    gpus: shared.GpusOption = None,
    cpus: shared.CpusOption = None,
    wait: shared.WaitOption = False,
    cache: shared.CacheOption = True,
    as_json: shared.JsonOption = False,
) -> None:
    """Train one model on Ray Train, and leave it in OUT/model.safetensors."""
    from dcae_core import presets
    from dcae_platform import plugins
    from dcae_platform.cli.endings import conclude
    from dcae_platform.cli.evaluate import print_scores
    from dcae_platform.config_file import read_config
    from dcae_platform.console import say
    from dcae_platform.output import resolve_out
    from dcae_platform.placement import Request
    from dcae_platform.preparation import prepare
    from dcae_platform.runner import run_study
    from dcae_platform.study import Ablation
    from dcae_platform.trial import TrialFolder
    from dcae_storage import atomic
    from dcae_storage.bucket import location

    if method and config:
        raise UsageError("Give --method or --config, not both.")
    if plugin:
        plugins.load(plugin)
    if config:
        name, base = Path(config).stem, read_config(location(config))
    else:
        name, budget = method or "dcae", budget or shared.default_budget(data)
        base = presets.named(name)
    study = Ablation("train", base, {name: {}}).configured(budget, shared.parse_changes(settings))
    prepared = prepare(
        study,
        budget or "as in the config",
        1,
        data,
        resolve_out(out),
        Request(workers, cpus, gpus, wait=wait),
    )
    say(f"{name} on {prepared.plan.data}. Budget {prepared.plan.budget}.")
    results = run_study(prepared, cache=cache, on_train=True)

    [cell] = results.plan.trials
    result = results.by_trial[cell.trial_id]
    trained = TrialFolder.of(results.out, cell.model_id or cell.trial_id).model
    model = results.out / trained.name
    if result.scores:
        atomic.copy(trained, model)
    conclude(results, stderr=as_json)
    if not result.scores:
        sys.exit(f"Error: {result.error} Lower optimizer.learning_rate with --set.")
    print(f"Model:  {model}", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        context = results.plan.data.columns() | {
            "supervision": cell.supervision,
            "inputs": cell.inputs,
            "checkpoint": str(model),
        }
        print_scores([frame.scores for frame in result.frame_scores], context, as_json=True)
