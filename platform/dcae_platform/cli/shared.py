"""Options that several commands take, and how a command ends."""

import atexit
import errno
import gc
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from dcae_core.errors import UsageError
from dcae_storage.bucket import Location, location
from dcae_storage.errors import DataError

if TYPE_CHECKING:
    from dcae_platform.model import Model


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("It must be above 0.")
    return value


DataOption = Annotated[
    str | None,
    typer.Option(
        envvar="DCAE_DATA", help="A data set's folder or manifest, also s3://. Default: synthetic streets."
    ),
]
OutOption = Annotated[str | None, typer.Option(help="The results folder, also s3://. Default: results.")]
BudgetOption = Annotated[
    str | None, typer.Option(help="smoke, demo, quick or paper. Default: quick with --data, demo without.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
ScoreOnOption = Annotated[
    Literal["truth", "merged", "points"] | None,
    typer.Option(
        help="Ground truth, merged scans or held-out points. Default: the first that the data allows; "
        "a search reads no ground truth."
    ),
]
WorkersOption = Annotated[int, typer.Option(min=1, help="Workers for each trial. 2 or more train with DDP.")]
GpusOption = Annotated[
    float | None, typer.Option(min=0, help="GPUs for each worker, up to 1. Default: 1 where there are any.")
]
CpusOption = Annotated[int | None, typer.Option(min=1, help="Cores for each worker. Default: an even share.")]
ParallelOption = Annotated[
    int | None, typer.Option(min=1, help="The most trials at once. Default: as many as fit.")
]
WaitOption = Annotated[
    bool,
    typer.Option("--wait", help="Ask an autoscaler for nodes, and wait for them. Needs --cpus and --gpus."),
]
CacheOption = Annotated[bool, typer.Option(help="Pack the frames into the frame cache first.")]
MetricOption = Annotated[
    list[str] | None,
    typer.Option("--metric", metavar="FILE.py:FUNCTION", help="A metric of your own. May be repeated."),
]
AcceptOption = Annotated[
    bool,
    typer.Option("--accept-old-code", help="Use finished trials that differ only in the code that ran."),
]
PluginOption = Annotated[
    Path | None, typer.Option(help="A Python file that registers a method or a layout of your own.")
]
MODEL_HELP = "A checkpoint; a study's folder, for its best; runs:/ID; or a method that needs no training."
ModelOption = Annotated[str, typer.Option(help=MODEL_HELP)]
ResultsOption = Annotated[
    str | None, typer.Option(help="The results folder whose MLflow store to use. Default: results.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def parse_changes(pairs: list[str] | None) -> dict[str, Any]:
    """`key=value` pairs. A value is JSON where it reads as such, and text otherwise."""
    changes = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"--set {pair} has no value. Write it as --set {key}=VALUE.")
        changes[key] = parse_value(text)
    return changes


def parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def load_model(name: str, results: str | None, plugin: Path | None) -> Model:
    import torch

    from dcae_core import hardware
    from dcae_platform import model, plugins

    if plugin:
        plugins.load(plugin)
    hardware.tune_process(torch.get_num_threads())
    return model.load(name, results)


def output_file(given: str, suffix: str) -> Location:
    """The suffix keeps a slip from replacing a checkpoint."""
    if (file := location(given)).suffix.lower() != suffix or file.is_dir():
        raise UsageError(f"--out {given} must name a file that ends in {suffix}.")
    return file


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True
    )


def _spare_last_collections() -> None:
    """Python would spend a second on PyTorch's objects as it exits. These two would then report leaks."""
    if not {"onnx", "triton"} & sys.modules.keys():
        gc.freeze()


def run_app(app: typer.Typer) -> None:
    """A user's mistake ends in one message. Anything else is our fault, and keeps its traceback."""
    atexit.register(_spare_last_collections)
    try:
        app()
    except (UsageError, DataError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        cure = "Check the path and its disk."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cure = "Free some space. The same command then goes on from where it stopped."
        elif str(error.filename).startswith("s3://"):
            cure = "Check the address, and the AWS keys, region and endpoint in the environment."
        sys.exit(f"Error: cannot use {error.filename} ({error.strerror}). {cure}")
