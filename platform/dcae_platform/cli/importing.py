"""`dcae import`."""

from typing import Annotated

import typer

from dcae_core.errors import UsageError
from dcae_platform.cli import shared
from dcae_storage.bucket import local_copy, location


def import_checkpoint(
    file: Annotated[
        str, typer.Argument(help="A checkpoint from Sparse-to-Dense's, NLSPN's or NConv's own code.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE.safetensors")],
    legacy: Annotated[
        bool, typer.Option("--legacy", help="For the NLSPN weights that its authors published.")
    ] = False,
    settings: shared.SetOption = None,
) -> None:
    """Convert a published checkpoint to dcae's format. None of its pickled code is run."""
    from dcae_core.published.conversion import convert
    from dcae_platform.console import say
    from dcae_storage import atomic

    target = shared.output_file(out, ".safetensors")
    with local_copy(location(file)) as copy:
        checkpoint = convert(copy, shared.parse_changes(settings), legacy=legacy)
    content, config = checkpoint.to_bytes(), checkpoint.config
    if target.exists() and target.read_bytes() != content:
        raise UsageError(f"{target} holds something else, and is not replaced. Give another --out.")
    atomic.write(target, content)
    print(f"Wrote {target}: {checkpoint.notes['imported']}, which reads {config.method.inputs}.")
    if config.flat().get("method.sampling") == "released":
        say("This suits a model trained with NLSPN's released code. The published weights need --legacy.")
