"""`dcae data index` and `dcae data check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from dcae_platform.cli import shared

if TYPE_CHECKING:
    from dcae_storage.manifest import Manifest

app = shared.new_app("Index and check data sets.")
Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder that holds the data, or a manifest.")]


@app.command()
def index(
    folder: Folder,
    out: Annotated[str | None, typer.Option(help="The file to write. Default: DIR/manifest.parquet.")] = None,
    depth_scale: shared.ScaleOption = None,
) -> None:
    """Write the Parquet manifest. No data file is moved or changed."""
    from dcae_storage.bucket import location
    from dcae_storage.index import store

    manifest = _examined(folder, depth_scale, every_frame=False)
    print(f"Manifest: {store(manifest, location(out) if out else None)}")


@app.command()
def check(folder: Folder, depth_scale: shared.ScaleOption = None) -> None:
    """Decode every file, and explain what is wrong. Exits non-zero on a fault."""
    _examined(folder, depth_scale, every_frame=True)
    print("No faults found.")


def _examined(folder: str, depth_scale: float | None, *, every_frame: bool) -> "Manifest":
    from rich import box
    from rich.table import Table

    from dcae_platform.console import PROGRESS, console
    from dcae_storage.cache import estimate_bytes, size_text
    from dcae_storage.checks import examine
    from dcae_storage.index import open_data
    from dcae_storage.planes import FilePlane

    manifest = open_data(folder, depth_scale, PROGRESS)
    findings = examine(manifest, every_frame=every_frame, progress=PROGRESS)
    headings = ("frames", "drives", "truth", "images", "intrinsics", "input density", "truth density")
    table = Table("split", box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, justify="right")
    for split in findings.splits:
        counts = (split.frames, split.drives, split.with_truth, split.with_image, split.with_intrinsics)
        shares = (
            "" if share is None else f"{share:.1%}" for share in (split.input_density, split.truth_density)
        )
        table.add_row(split.split, *(f"{count:,}" for count in counts), *shares)
    console().print(table)
    kind = "Synthetic data. " if manifest.synthetic else ""
    print(f"{kind}Depth is the PNG value / {manifest.depth_scale:g}, in metres. Digest {manifest.digest}.")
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
