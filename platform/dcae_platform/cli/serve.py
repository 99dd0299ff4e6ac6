"""`dcae predict`, `export`, `register` and `submit`: putting a model to use."""

import re
import sys
from typing import Annotated

import typer

from dcae_core.errors import UsageError
from dcae_platform.cli import shared
from dcae_platform.cli.data import InvalidOption, LayoutOption, ScaleOption, stated_by

DenseOption = Annotated[
    bool, typer.Option("--dense", help="Also guess where the points give no evidence, as in the sky.")
]


def predict(
    model: shared.ModelOption,
    given: Annotated[
        str,
        typer.Option(
            "--input", help="A 16-bit PNG, .npy, .bin, .pcd or .ply; a folder of those; or a manifest."
        ),
    ],
    out: Annotated[str, typer.Option(help="The folder for the 16-bit PNGs.")],
    preview: Annotated[bool, typer.Option("--preview", help="Also write colour pictures.")] = False,
    ply: Annotated[bool, typer.Option("--ply", help="Also write coloured point clouds.")] = False,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Also write the confidence, if the method gives one.")
    ] = False,
    dense: DenseOption = False,
    image: Annotated[
        str | None, typer.Option(help="The image, or their folder. Default: beside the input.")
    ] = None,
    calib: Annotated[
        list[str] | None,
        typer.Option(help="A calibration, or their folder. Several add up. Default: beside the input."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WIDTHxHEIGHT", help="For scans without an image.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Of a manifest. Default: all.")] = None,
    depth_scale: ScaleOption = None,
    invalid: InvalidOption = None,
    layout: LayoutOption = None,
    results: shared.ResultsOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Complete sparse depth files. Each output has its input's name and size."""
    from dcae_core.errors import unknown
    from dcae_platform.inference import inputs
    from dcae_platform.inference.predict import predict_files
    from dcae_platform.results.output import resolve_out
    from dcae_storage.bucket import location
    from dcae_storage.manifest import Manifest

    # A link gives its own name to the output, and has its image beside itself.
    path, folder = location(given, keep_links=True), resolve_out(out)
    named = inputs.Named.checked(
        path, image, calib or [], _size(size), stated_by(layout, depth_scale, None, invalid)
    )
    loaded = shared.load_model(model, results, plugin)
    needs = inputs.Needs.of(loaded.config.method, cloud=ply)
    if path.suffix.lower() == ".parquet":
        if named != inputs.Named():
            raise UsageError("A manifest brings its own images, cameras and scale. Leave those flags out.")
        manifest = Manifest.read(path)
        if split and split not in manifest.splits:
            raise unknown("split", split, manifest.splits)
        found = inputs.from_manifest(manifest, split, needs)
    elif split:
        raise UsageError("--split is for a manifest. Give one as --input, or the split's own folder.")
    else:
        found = inputs.from_files(path, named, needs, folder)
    faults = predict_files(
        loaded, found, folder, previews=preview, clouds=ply, confidences=confidence, dense=dense
    )
    print(f"Completed {len(found) - len(faults):,} of {len(found):,} frames, into {folder}", flush=True)
    if not dense and loaded.config.method.reads_points and len(faults) < len(found):
        print("Pixels without evidence, such as the sky, are 0. --dense fills them too.", flush=True)
    if faults:
        sys.exit("\n".join([f"Error: {len(faults):,} could not be used.", *faults]))


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,5})\s*[xX]\s*([1-9]\d{0,5})\s*", text)):
        raise UsageError(f"--size {text} is no size. Write it as WIDTHxHEIGHT, such as 1242x375.")
    return int(match[2]), int(match[1])


def export(
    model: shared.ModelOption,
    out: Annotated[str, typer.Option(metavar="FILE.onnx")],
    dense: DenseOption = False,
    results: shared.ResultsOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Write a learned model as ONNX, for any height and width, and check it in ONNX Runtime."""
    from dcae_platform import plugins
    from dcae_platform.inference.export import to_onnx
    from dcae_platform.inference.ownership import is_export, require_ours
    from dcae_platform.model import read_checkpoint
    from dcae_storage import atomic

    require_ours(file := shared.output_file(out, ".onnx"), is_export)
    if plugin:
        plugins.load(plugin)
    content, largest_m = to_onnx(read_checkpoint(model, results), dense=dense)
    atomic.write(file, content)
    print(f"Wrote {file}. On two test frames it is within {1000 * largest_m:.2f} mm of PyTorch.")


def register(
    model: shared.ModelOption,
    name: Annotated[str, typer.Option(help="Its name in the registry. Each call adds a version.")],
    results: shared.ResultsOption = None,
) -> None:
    """Put a model in MLflow's registry, from where mlflow.pyfunc loads it."""
    from dcae_platform.model import read_checkpoint
    from dcae_platform.results.output import resolve_out
    from dcae_platform.tracking import models

    print(models.register(read_checkpoint(model, results), name, resolve_out(results)))


def submit(
    model: Annotated[str | None, typer.Option(help=shared.MODEL_HELP)] = None,
    data: Annotated[str | None, typer.Option(envvar="DCAE_DATA", help="KITTI, with its test set.")] = None,
    out: Annotated[str, typer.Option(metavar="FILE.zip")] = "submission.zip",
    check: Annotated[str | None, typer.Option(metavar="FILE.zip", help="Only check this zip.")] = None,
    results: shared.ResultsOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Write and check the zip for KITTI's benchmark. It uploads nothing."""
    from dcae_platform.console import PROGRESS
    from dcae_platform.inference.ownership import is_submission, require_ours
    from dcae_platform.inference.submission import FRAMES, check_submission, write_submission
    from dcae_storage.bucket import local_copy, location
    from dcae_storage.index import open_data

    if check and not model:
        with local_copy(file := location(check)) as copy:
            share = check_submission(copy)
    elif model and data and not check:
        require_ours(file := shared.output_file(out, ".zip"), is_submission)
        loaded = shared.load_model(model, results, plugin)
        share = write_submission(loaded, open_data(data, progress=PROGRESS), file)
    else:
        raise UsageError("Give either --model M --data KITTI [--out FILE.zip], or --check FILE.zip.")
    print(f"{file} has the benchmark's format: {FRAMES:,} frames, with depth in {share:.1%} of the pixels.")
