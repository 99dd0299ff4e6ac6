"""`dcae evaluate`."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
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
    study: Annotated[
        str | None, typer.Option(help="A finished study's folder, to score its whole table on --data.")
    ] = None,
    results: shared.ResultsOption = None,
    plugin: shared.PluginOption = None,
    data: shared.DataOption = None,
    split: Annotated[
        str | None,
        typer.Option(help="A split, or all for every frame that the model never saw. Default: the layout's."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An evaluation.* setting. May be repeated."),
    ] = None,
    metrics: shared.MetricOption = None,
    score_on: shared.ScoreOnOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Score depth PNGs (--pred, --truth) as the KITTI devkit does; or a --model or a --study on --data."""
    changes, of_files = shared.parse_changes(settings), pred or truth or sparse or depth_scale or invalid
    if pred and truth and not (model or study or split or changes or metrics or score_on):
        from dcae_platform.inference.score_files import score_files

        load_plugin(plugin)
        print_scores(
            *score_files(pred, truth, sparse, stated_by(None, depth_scale, None, invalid)), as_json=as_json
        )
    elif model and not (of_files or study):
        from dcae_core.metrics import Metric
        from dcae_platform import plugins
        from dcae_platform.inference.score_model import score_model
        from dcae_platform.worker import own_metrics

        loaded = shared.load_model(model, results, plugin)
        own = [Metric(function.__name__, function) for function in own_metrics.named(metrics or [])]
        with plugins.blamed("Scoring") if own else nullcontext():
            print_scores(*score_model(loaded, data, split, changes, own, score_on or "auto"), as_json=as_json)
    elif study and not (of_files or model or as_json or score_on):
        _score_study(study, data, split, changes, plugin, metrics or [])
    else:
        raise UsageError(
            "Give either --pred DIR --truth DIR [--input DIR] [--depth-scale N], "
            "or --model M or --study DIR, with [--data D] [--split S] [--set K=V] [--metric F]. "
            "--score-on is for a --model. "
            "The scale of D is set once, by dcae data index."
        )


def _score_study(
    folder: str,
    data: str | None,
    split: str | None,
    changes: dict[str, Any],
    plugin: Path | None,
    metrics: list[str],
) -> None:
    from dcae_platform import api, plugins
    from dcae_platform.cli.output import conclude
    from dcae_platform.run.rescoring import prepare_rescoring
    from dcae_platform.study import Study
    from dcae_platform.worker import own_metrics
    from dcae_storage.bucket import location

    defined = vars(plugins.load(plugin)).values() if plugin else ()
    studies = [each for each in defined if isinstance(each, Study)]
    prepared = prepare_rescoring(location(folder), data, split, changes, studies, own_metrics.named(metrics))
    conclude(api.execute(prepared, api.Flags()).results)


def print_scores(frames: Sequence[Scores], context: dict[str, Any], *, as_json: bool) -> None:
    from dcae_core.metrics import mean_scores

    scores = mean_scores(frames)
    values = (
        scores.by_name()
        | {"rmse_m": scores.rmse_mm / 1000, "collapsed": scores.collapsed, "frames": len(frames)}
        | context
    )
    if as_json:
        print(json.dumps(values))
        return
    width = max(map(len, values))
    for name, value in values.items():
        if value is not None:
            digits = 2 if name.endswith("_mm") else 3 if name.endswith("_km") else 4
            print(f"{name:<{width}} {f'{value:.{digits}f}' if isinstance(value, float) else value}")
