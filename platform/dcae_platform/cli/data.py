"""`dcae data index` and `dcae data check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcae_platform.cli import shared

if TYPE_CHECKING:
    from dcae_storage.checks import SplitSummary
    from dcae_storage.manifest import Manifest
    from dcae_storage.reader import Stated

app = shared.new_app("Index and check data sets.")
Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder that holds the data, or a manifest.")]
ScaleOption = Annotated[
    float | None,
    typer.Option(
        callback=shared.positive,
        help="The PNG value of one metre. Default: as indexed, or the layout's (256).",
    ),
]
TruthScaleOption = Annotated[
    float | None, typer.Option(callback=shared.positive, help="The same for the ground truth, if it differs.")
]
InvalidOption = Annotated[
    list[float] | None, typer.Option(help="A value that means no depth, as 0 and 65535 do. May be repeated.")
]
LayoutOption = Annotated[
    str | None, typer.Option(help="Such as folder, kitti, nyu or void. Default: recognised from the files.")
]


def stated_by(
    layout: str | None, depth_scale: float | None, truth_scale: float | None, invalid: list[float] | None
) -> Stated:
    from dcae_storage.reader import Stated

    return Stated(layout, depth_scale, truth_scale, tuple(sorted(set(invalid))) if invalid else None)


def load_plugin(plugin: Path | None) -> None:
    if plugin:
        from dcae_platform import plugins

        plugins.load(plugin)


@app.command()
def index(
    folder: Folder,
    out: Annotated[str | None, typer.Option(help="The file to write. Default: DIR/manifest.parquet.")] = None,
    depth_scale: ScaleOption = None,
    truth_scale: TruthScaleOption = None,
    invalid: InvalidOption = None,
    layout: LayoutOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Write the Parquet manifest, from which later commands take these options. No data file is changed."""
    from dcae_storage.bucket import location
    from dcae_storage.index import store

    load_plugin(plugin)
    manifest = _examined(folder, stated_by(layout, depth_scale, truth_scale, invalid), every_frame=False)
    print(f"Manifest: {store(manifest, location(out) if out else None)}")


@app.command()
def check(
    folder: Folder,
    depth_scale: ScaleOption = None,
    truth_scale: TruthScaleOption = None,
    invalid: InvalidOption = None,
    layout: LayoutOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Decode every file, and explain what is wrong. Exits non-zero on a fault."""
    load_plugin(plugin)
    _examined(folder, stated_by(layout, depth_scale, truth_scale, invalid), every_frame=True)
    print("No faults found.")


def _cells(split: SplitSummary) -> list[str]:
    counts = (
        split.frames,
        split.drives,
        split.with_truth,
        split.with_image,
        split.with_intrinsics,
        split.with_pose,
    )
    shares = ("" if share is None else f"{share:.2%}" for share in (split.input_density, split.truth_density))
    return [split.split, *(f"{count:,}" for count in counts), *shares]


def _examined(folder: str, stated: Stated, *, every_frame: bool) -> Manifest:
    from rich import box
    from rich.table import Table

    from dcae_platform.console import PROGRESS, console
    from dcae_storage.cache import estimate_bytes, size_text
    from dcae_storage.checks import examine
    from dcae_storage.index import open_data
    from dcae_storage.planes import FilePlane

    manifest = open_data(folder, stated, PROGRESS)
    findings = examine(manifest, every_frame=every_frame, progress=PROGRESS)
    table = Table("split", box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in (
        "frames",
        "drives",
        "truth",
        "images",
        "intrinsics",
        "poses",
        "input density",
        "truth density",
    ):
        table.add_column(heading, justify="right")
    for split in findings.splits:
        table.add_row(*_cells(split))
    console().print(table)
    kind, reader = "Synthetic data. " if manifest.synthetic else "", manifest.reader
    truth = f" (ground truth: {reader.scale('truth'):g})" if reader.scale("truth") != reader.scale() else ""
    print(
        f"{kind}Layout {manifest.layout}. Depth is the PNG value / {reader.scale():g}{truth}, in metres. "
        f"Digest {manifest.digest}."
    )
    for split in findings.splits:
        ranges = {"the input's": split.input, "the ground truth's": split.truth}
        said = [
            f"{whose} range is {each.nearest_m:.4g} to {each.farthest_m:.4g} m"
            for whose, each in ranges.items()
            if each
        ]
        if said:
            print(f"{split.split}: {', and '.join(said)}{'' if every_frame else ', in the frames sampled'}.")
    for remark in findings.remarks:
        print(remark)
    findings.raise_faults()
    if "train" in manifest.splits:
        sparse, grey, rgb = (
            estimate_bytes(FilePlane(manifest, "train", name)) for name in ("sparse", "grey", "rgb")
        )
        print(
            f"The frame cache for training takes about {size_text(sparse + grey)}; RGB adds {size_text(rgb)}."
        )
    return manifest
