"""The `dcae` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from dcae_platform.cli import data, delete, evaluate, importing, inspect, listing, serve, sweep, train
from dcae_platform.cli.shared import new_app, run_app

app = new_app("Ablations of depth completion methods, on Ray.")
app.command(context_settings=sweep.PASS_THROUGH)(sweep.sweep)
for command in (
    train.train,
    evaluate.evaluate,
    serve.predict,
    serve.export,
    serve.register,
    serve.submit,
    inspect.status,
    inspect.report,
    inspect.ui,
    delete.delete,
    listing.methods,
    listing.settings,
):
    app.command()(command)
app.command("import")(importing.import_checkpoint)
app.add_typer(data.app, name="data")


def _print_versions(asked: bool) -> None:
    if asked:
        from dcae_platform.versions import commit, versions

        for name, version in versions().items():
            print(name, version, *([f"(commit {commit()})"] if name == "dcae" and commit() else []))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_versions, is_eager=True, help="Show the versions in use."),
    ] = False,
) -> None:
    pass


def main() -> None:
    run_app(app)
