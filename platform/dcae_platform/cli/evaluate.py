"""`dcae evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcae_core.errors import UsageError
from dcae_platform.cli import shared
from dcae_platform.cli.data import InvalidOption, ScaleOption, load_plugin, stated_by

if TYPE_CHECKING:
    from dcae_core.metrics import Scores


def evaluate(
    pred: Annotated[Path | None, typer.Option(help="A folder of predicted depth PNGs.")] = None,
    truth: Annotated[Path | None, typer.Option(help="A folder of ground-truth PNGs.")] = None,
    sparse: Annotated[
        Path | None, typer.Option("--input", help="The inputs of --pred, for errors on and off them.")
    ] = None,
    depth_scale: ScaleOption = None,
    invalid: InvalidOption = None,
    model: Annotated[str | None, typer.Option(help=shared.MODEL_HELP)] = None,
    results: shared.ResultsOption = None,
    plugin: shared.PluginOption = None,
    data: shared.DataOption = None,
    split: Annotated[
        str | None,
        typer.Option(help="A split, or all for every frame that the model never saw. Default: the layout's."),
    ] = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Score depth PNGs (--pred, --truth) or a model (--model, --data) as the KITTI devkit does."""
    if pred and truth and not (model or split):
        from dcae_platform.scoring.files import score_files

        load_plugin(plugin)
        print_scores(
            *score_files(pred, truth, sparse, stated_by(None, depth_scale, None, invalid)), as_json=as_json
        )
    elif model and not (pred or truth or sparse or depth_scale or invalid):
        from dcae_platform.scoring.model import score_model

        print_scores(*score_model(shared.load_model(model, results, plugin), data, split), as_json=as_json)
    else:
        raise UsageError(
            "Give either --pred DIR --truth DIR [--input DIR] [--depth-scale N], "
            "or --model M [--data D] [--split S]. The scale of D is set once, by dcae data index."
        )


def print_scores(frames: Sequence["Scores"], context: dict[str, Any], *, as_json: bool) -> None:
    from dcae_core.metrics import mean_scores

    scores = mean_scores(frames)
    values = (
        asdict(scores)
        | {"rmse_m": scores.rmse_mm / 1000, "collapsed": scores.collapsed, "frames": len(frames)}
        | context
    )
    if as_json:
        print(json.dumps(values))
        return
    for name, value in values.items():
        if value is not None:
            digits = 2 if name.endswith("_mm") else 3 if name.endswith("_km") else 4
            print(f"{name:<18} {f'{value:.{digits}f}' if isinstance(value, float) else value}")
