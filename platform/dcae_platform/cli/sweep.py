"""`python sweeps/NAME.py`, and `dcae sweep` with a name, a file, or a method to vary."""

import ast
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcae_core.errors import UsageError, unknown
from dcae_platform.cli import shared

if TYPE_CHECKING:
    from dcae_platform.study import Study

# Everything after the name belongs to the sweep, `--help` too. So do flags that come without a name.
PASS_THROUGH = {"allow_extra_args": True, "allow_interspersed_args": False, "ignore_unknown_options": True}


def sweep(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(help="A built-in sweep or a .py file. Without one, the sweeps are listed.")
    ] = None,
) -> None:
    """Run or resume a study: dcae sweep NAME, or dcae sweep --method M --vary KEY=a,b."""
    package = Path(__file__).parents[1]
    # A wheel carries the sweeps inside the package, and a checkout beside it.
    folder = package / "sweeps" if (package / "sweeps").is_dir() else package.parents[1] / "sweeps"
    built_in = {path.stem: path for path in sorted(folder.glob("*.py"))}
    if name is None:
        from dcae_platform.cli.listing import print_rows

        texts = {
            stem: ast.get_docstring(ast.parse(path.read_bytes())) or "" for stem, path in built_in.items()
        }
        return print_rows(
            ["sweep", "question"], ([stem, text.partition("\n")[0]] for stem, text in texts.items())
        )
    if name.startswith("-"):
        sys.argv = ["dcae sweep", name, *context.args]
        return sweep_main(None)
    if name not in built_in and not (name.endswith(".py") and Path(name).is_file()):
        raise unknown("sweep", name, built_in)
    sys.argv = [name, *context.args]
    path = built_in.get(name, Path(name)).resolve()
    sys.path.insert(0, str(path.parent))  # As Python does for a script, so that it can import its neighbours.
    runpy.run_path(str(path), run_name="__main__")
    return None


def sweep_main(declared: Study | None) -> None:
    """Without a study, the flags declare one."""
    from dcae_platform.search import Search

    app, searches, in_file = shared.new_app(), isinstance(declared, Search), declared is not None
    sharing = "the winner and the default" if searches else "all variants"

    @app.command(help=declared.question if declared else "An ablation of one method, without a file.")
    def run(
        method: Annotated[
            str | None,
            typer.Option(help="Another base for it." if in_file else "The method to vary. Default: dcae."),
        ] = None,
        vary: Annotated[
            list[str] | None,
            typer.Option(
                hidden=in_file, metavar="KEY=a,b", help="A setting and its values. Further ones are crossed."
            ),
        ] = None,
        plugin: shared.PluginOption = None,
        data: shared.DataOption = None,
        out: shared.OutOption = None,
        budget: shared.BudgetOption = None,
        seeds: Annotated[
            int | None,
            typer.Option(
                min=1, help=f"A fixed number of seeds for {sharing}. Default: 3, and more as needed."
            ),
        ] = None,
        max_seeds: Annotated[
            int | None,
            typer.Option(
                min=1,
                help="The most seeds for an open comparison. Default: 24 at quick, 12 at paper, 6 at demo.",
            ),
        ] = None,
        margin: Annotated[
            float | None,
            typer.Option(help="The share of the base's error that counts as the same. Default: 0.1."),
        ] = None,
        score_on: shared.ScoreOnOption = None,
        trials: Annotated[
            int | None, typer.Option(min=1, hidden=not searches, help="Configs to try. Default: 20.")
        ] = None,
        latency: Annotated[
            bool, typer.Option("--latency", hidden=not searches, help="Minimise latency too.")
        ] = False,
        baseline: Annotated[
            str | None, typer.Option(hidden=searches, help="The variant to compare the others with.")
        ] = None,
        variants: Annotated[
            list[str] | None,
            typer.Option("--variant", hidden=searches, help="Train only this variant. May be repeated."),
        ] = None,
        small: Annotated[
            bool,
            typer.Option("--small", hidden=searches, help="Take each network's -small form, for a CPU."),
        ] = False,
        settings: shared.SetOption = None,
        metrics: shared.MetricOption = None,
        objective: Annotated[
            str | None, typer.Option(help="The score or metric for verdicts and searches. Default: rmse_mm.")
        ] = None,
        maximise: Annotated[
            bool, typer.Option("--maximise", help="More of your own objective is better.")
        ] = False,
        workers: shared.WorkersOption = 1,
        gpus: shared.GpusOption = None,
        cpus: shared.CpusOption = None,
        parallel: shared.ParallelOption = None,
        wait: shared.WaitOption = False,
        cache: shared.CacheOption = True,
        accept_old_code: shared.AcceptOption = False,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="List the trials and their cost, and run none.")
        ] = False,
    ) -> None:
        from dcae_core import presets
        from dcae_platform import api, plugins
        from dcae_platform.cli import output
        from dcae_platform.worker import own_metrics

        if plugin:
            plugins.load(plugin)
        if declared and vary:
            raise UsageError("--vary is for dcae sweep without a name. Here, use --set.")
        study = declared or _varied(method or "dcae", vary or [])
        study = replace(study, base=presets.named(method)) if declared and method else study
        study = replace(study, metrics=[*study.metrics, *own_metrics.named(metrics or [])])
        if objective or maximise:
            study = replace(study, objective=objective or study.objective, maximise=maximise)
        flags = api.Flags(
            budget=budget,
            seeds=seeds,
            max_seeds=max_seeds,
            margin=margin,
            score_on=score_on,
            changes=shared.parse_changes(settings),
            trials=trials,
            latency=latency,
            baseline=baseline,
            variants=variants or (),
            small=small,
            workers=workers,
            gpus=gpus,
            cpus=cpus,
            parallel=parallel,
            wait=wait,
            cache=cache,
            accept_old_code=accept_old_code,
        )
        prepared = api.plan_study(study, data, out, flags, dry_run=dry_run)
        if dry_run:
            return output.list_planned(prepared)
        finished = api.execute(prepared, flags)
        if finished.results.plan.search:
            return output.conclude_search(finished.results, finished.rerun)
        return output.conclude(finished.results)

    shared.run_app(app)


def _varied(method: str, given: list[str]) -> Study:
    """The first setting's values are the variants, and the first of those is the baseline."""
    from dcae_core import presets
    from dcae_platform.plan import short_key
    from dcae_platform.study import Ablation

    levels = {}
    for key, _, text in (map(str.strip, each.partition("=")) for each in given):
        values = list(dict.fromkeys(value.strip() for value in text.split(",")))
        if len(values) < 2 or "" in values or key in levels:
            raise UsageError(f"Give --vary {key} once, with two values or more, as in --vary {key}=a,b.")
        levels[key] = values
    if not levels:
        raise UsageError(
            f"Say what to vary, as in --vary loss.depth_norm=1,2. dcae settings {method} lists the keys."
        )
    (key, values), *others = levels.items()
    return Ablation(
        re.sub(r"[^\w-]+", "_", "_".join([method, *map(short_key, levels)])),
        presets.named(method),
        {f"{short_key(key)}={value}": {key: shared.parse_value(value)} for value in values},
        {factor: list(map(shared.parse_value, texts)) for factor, texts in others},
        question=f"How does {method} depend on {' and '.join(levels)}?",
    )
