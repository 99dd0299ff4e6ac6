"""The `dcae` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from dcae_platform.cli import data, evaluate, inspect, serve, sweep, train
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
):
    app.command()(command)
app.add_typer(data.app, name="data")


def main() -> None:
    run_app(app)
