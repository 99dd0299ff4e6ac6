"""`python sweeps/NAME.py` and `dcae sweep NAME`."""

import runpy
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcae_core.errors import UsageError, unknown
from dcae_platform.cli import shared

if TYPE_CHECKING:
    from dcae_platform.study import Study

# Everything after the name belongs to the sweep, `--help` too.
PASS_THROUGH = {"allow_extra_args": True, "allow_interspersed_args": False}


def sweep(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A built-in sweep, such as guidance_position, or a .py file.")],
) -> None:
    """Run or resume a study. For its flags: dcae sweep NAME --help"""
    package = Path(__file__).parents[1]
    # A wheel carries the sweeps inside the package, and a checkout beside it.
    folder = package / "sweeps" if (package / "sweeps").is_dir() else package.parents[1] / "sweeps"
    built_in = {path.stem: path for path in folder.glob("*.py")}
    if name not in built_in and not (name.endswith(".py") and Path(name).is_file()):
        raise unknown("sweep", name, built_in)
    sys.argv = [name, *context.args]
    path = built_in.get(name, Path(name)).resolve()
    sys.path.insert(0, str(path.parent))  # As Python does for a script, so that it can import its neighbours.
    runpy.run_path(str(path), run_name="__main__")


def sweep_main(study: "Study") -> None:
    from dcae_platform.search import Search
    from dcae_platform.study import Ablation

    app, searches = shared.new_app(), isinstance(study, Search)
    seeds_help = (
        "Fresh seeds for the winner and the default." if searches else "Seeds, which all variants share."
    )

    @app.command(help=study.question)
    def run(
        data: shared.DataOption = None,
        out: shared.OutOption = None,
        budget: shared.BudgetOption = None,
        seeds: Annotated[int, typer.Option(min=1, help=seeds_help)] = 3,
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
            typer.Option("--variant", hidden=searches, help="Run only this variant. May be repeated."),
        ] = None,
        small: Annotated[
            bool,
            typer.Option("--small", hidden=searches, help="Take each network's -small form, for a CPU."),
        ] = False,
        settings: shared.SetOption = None,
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
        from dcae_platform.cli import endings
        from dcae_platform.console import say
        from dcae_platform.output import resolve_out
        from dcae_platform.placement import Request
        from dcae_platform.preparation import prepare
        from dcae_platform.runner import run_study
        from dcae_platform.search.runner import prepare_search, run_search
        from dcae_platform.trial_store import Options

        budget, changes = budget or shared.default_budget(data), shared.parse_changes(settings)
        where = (
            data,
            resolve_out(out),
            Request(workers, cpus, gpus, parallel, wait),
            Options(accept_old_code, dry_run),
        )
        if isinstance(study, Search) and not (baseline or variants or small):
            search = prepare_search(
                study.configured(budget, changes), budget, trials or 20, seeds, latency, *where
            )
            if dry_run:
                return endings.list_search(search)
            say(search.selection.plan.title)
            return endings.conclude_search(*run_search(search, cache=cache))
        if not isinstance(study, Ablation) or trials or latency:
            raise UsageError(
                "--trials and --latency are for a search; --baseline, --variant and --small for an ablation."
            )
        sized = study.with_small_networks() if small else study
        configured = sized.configured(budget, changes)
        if baseline:
            configured = replace(configured, baseline=sized.variant_named(baseline))
        only = [sized.variant_named(name) for name in variants or []]
        for key in changes:
            if keeping := [
                name
                for name, variant in (configured.only(only) if only else configured).variants.items()
                if isinstance(variant, Mapping) and {key, key.split(".")[0]} & set(variant)
            ]:
                say(f"--set {key} leaves out the variants that set it themselves: {', '.join(keeping)}.")
        prepared = prepare(configured, budget, seeds, *where, only)
        if dry_run:
            return endings.list_trials(prepared)
        say(prepared.plan.title)
        return endings.conclude(run_study(prepared, cache=cache))

    shared.run_app(app)
