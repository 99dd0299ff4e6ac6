"""`python sweeps/NAME.py` and `dcae sweep NAME`."""

import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcae_core.errors import unknown
from dcae_platform.cli import shared

if TYPE_CHECKING:
    from dcae_platform.results import StudyResults
    from dcae_platform.runner import Prepared
    from dcae_platform.study import Ablation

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
    runpy.run_path(str(built_in.get(name, name)), run_name="__main__")


def sweep_main(study: "Ablation") -> None:
    app = shared.new_app()

    @app.command(help=study.question)
    def run(
        data: shared.DataOption = None,
        out: shared.OutOption = None,
        budget: shared.BudgetOption = None,
        seeds: Annotated[int, typer.Option(min=1, help="Seeds for each variant; all share them.")] = 3,
        settings: shared.SetOption = None,
        workers: shared.WorkersOption = 1,
        gpus: shared.GpusOption = None,
        cpus: shared.CpusOption = None,
        cache: shared.CacheOption = True,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials, and run none.")] = False,
    ) -> None:
        from dcae_platform.console import say
        from dcae_platform.output import resolve_out
        from dcae_platform.placement import Request
        from dcae_platform.runner import prepare, run_study

        budget, changes = budget or shared.default_budget(data), shared.parse_changes(settings)
        configured = study.configured(budget, changes)
        for key in changes:
            if keeping := [name for name, variant in study.variants.items() if key in variant]:
                say(f"--set {key} leaves out the variants that set it themselves: {', '.join(keeping)}.")
        prepared = prepare(configured, budget, seeds, data, resolve_out(out), Request(workers, cpus, gpus))
        if dry_run:
            _list_trials(prepared)
        else:
            say(f"{study.name} on {prepared.plan.data}. Budget {prepared.plan.budget}.")
            conclude(run_study(prepared, cache=cache))

    shared.run_app(app)


def conclude(results: "StudyResults", *, stderr: bool = False) -> None:
    """Show the table and where to look next, and exit non-zero if a trial failed."""
    import shlex

    from dcae_platform.report.html import REPORT_FILE
    from dcae_platform.report.table import print_table
    from dcae_platform.trial import TrialFolder

    print_table(results, stderr=stderr)
    links = f"\nReport: {results.folder / REPORT_FILE}\nRuns:   dcae ui --out {shlex.quote(str(results.out))}"
    print(links, file=sys.stderr if stderr else sys.stdout, flush=True)
    if failed := {key: result for key, result in results.by_trial.items() if result.state == "failed"}:
        trial_id, result = next(iter(failed.items()))
        sys.exit(
            f"Error: {len(failed)} of the runs failed; the same command tries them again. One said: "
            f"{result.error} (see {TrialFolder.of(results.out, trial_id).error_log})"
        )


def _list_trials(study: "Prepared") -> None:
    from dcae_platform.trial import TrialFolder

    print(f"{study.plan.name} on {study.plan.data}. Budget {study.plan.budget}.")
    done = {cell.trial_id: TrialFolder.of(study.out, cell.trial_id).is_done() for cell in study.plan.trials}
    for cell in study.plan.trials:
        print(f"{cell.trial_id}  {'done  ' if done[cell.trial_id] else 'to run'}  {cell.label}")
    print(f"{len(done)} trials, {len(done) - sum(done.values())} to run.")
