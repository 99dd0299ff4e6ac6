"""What a run needs of its data."""

import pyarrow as pa

from dcae_core.config import RunConfig
from dcae_core.evaluation import EvaluationConfig
from dcae_storage.checks import missing_by_drive
from dcae_storage.clips import partners
from dcae_storage.errors import DataError
from dcae_storage.manifest import Manifest

WITHOUT_POSES = "A method that learns from single frames, such as dcae, needs no poses."


def require(
    config: RunConfig, manifest: Manifest, train: pa.Table, trained_on: pa.Table, scored: pa.Table, split: str
) -> None:
    root, layout = manifest.root, manifest.reader.layout
    cures = layout.cures

    def require_all(column: str, rows: pa.Table, where: str, need: str, cure: str) -> None:
        if drives := missing_by_drive(rows, column):
            raise DataError(f"{need}, and {where} has none for {drives} in {root}. {cure}")

    def require_intrinsics(rows: pa.Table, where: str, task: str, otherwise: str = "") -> None:
        require_all("fx", rows, where, f"{task} needs intrinsics", f"{cures.intrinsics} {otherwise}".strip())
        if len(misfits := rows["misfit"].drop_null()):
            raise DataError(f"{task} needs intrinsics. {misfits[0]}")

    if config.trains and not len(train):
        raise DataError(f"{root} has no training frames. {cures.train}")
    if config.trains and not len(trained_on):
        raise DataError(
            f"This run trains on ground truth, and no training frame in {root} has any. {cures.truth}"
        )
    if config.method.needs_intrinsics:
        require_intrinsics(scored, split, config.method.name)
    if config.trains and config.trains_with_intrinsics:
        require_intrinsics(trained_on, "train", config.method.name)
    for kind in config.training_frames if config.trains else ():
        if not ((kind == "stereo" or layout.has_sequences) and (partners(trained_on, kind) >= 0).any()):
            raise DataError(
                f"{config.method.name} needs the {kind} frame, and no training frame in {root} has one. "
                + ("Add the second camera." if kind == "stereo" else "Add consecutive frames of a drive.")
            )
    if config.trains and config.needs_poses:
        if config.needs_motion and not layout.has_sequences:
            raise DataError(f"This run needs consecutive frames, and {root} holds no drives. {WITHOUT_POSES}")
        require_intrinsics(trained_on, "train", "Finding poses", WITHOUT_POSES)
        require_all(
            "image",
            trained_on,
            "train",
            "Finding poses needs camera images",
            f"{cures.image} {WITHOUT_POSES}",
        )
    for image, rows, where in zip(config.images, (trained_on, scored), ("train", split), strict=True):
        if image:
            require_all("image", rows, where, "This run needs camera images", cures.image)
    if config.evaluation.scan_lines < EvaluationConfig().scan_lines:
        if not layout.has_scan_lines:
            raise DataError(f"{root} has no scan lines. Thin its input with evaluation.kept_share instead.")
        require_intrinsics(scored, split, "Telling scan lines apart")
