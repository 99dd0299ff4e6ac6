"""`dcae train`: a study of one trial, so that it too resumes, is tracked and stands beside its references."""

import shutil
import sys
from typing import Annotated

import typer

from dcae_platform.cli import shared


def train(
    method: Annotated[str, typer.Option(help="dcae or dcae-paper.")] = "dcae",
    data: shared.DataOption = None,
    out: shared.OutOption = None,
    budget: shared.BudgetOption = None,
    settings: shared.SetOption = None,
    workers: shared.WorkersOption = 1,
    gpus: shared.GpusOption = None,
    cpus: shared.CpusOption = None,
    cache: shared.CacheOption = True,
    as_json: shared.JsonOption = False,
) -> None:
    """Train one model on Ray Train, and leave it in OUT/model.safetensors."""
    from dcae_core import presets
    from dcae_platform.cli.evaluate import print_scores
    from dcae_platform.cli.sweep import conclude
    from dcae_platform.console import say
    from dcae_platform.output import resolve_out
    from dcae_platform.placement import Request
    from dcae_platform.runner import prepare, run_study
    from dcae_platform.study import Ablation
    from dcae_platform.trial import TrialFolder
    from dcae_storage.atomic import atomic_path

    budget = budget or shared.default_budget(data)
    study = Ablation("train", presets.named(method), {method: {}}).configured(
        budget, shared.parse_changes(settings)
    )
    prepared = prepare(study, budget, 1, data, resolve_out(out), Request(workers, cpus, gpus))
    say(f"{method} on {prepared.plan.data}. Budget {prepared.plan.budget}.")
    results = run_study(prepared, cache=cache, on_train=True)

    trial_id = results.plan.trials[0].trial_id
    result, trained = results.by_trial[trial_id], TrialFolder.of(results.out, trial_id).model
    model = results.out / trained.name
    if result.scores:
        with atomic_path(model) as scratch:
            shutil.copyfile(trained, scratch)
    conclude(results, stderr=as_json)
    if not result.scores:
        sys.exit(f"Error: {result.error} Lower optimizer.learning_rate with --set.")
    print(f"Model:  {model}", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        context = results.plan.data.columns() | {"checkpoint": str(model)}
        print_scores([frame.scores for frame in result.frame_scores], context, as_json=True)
