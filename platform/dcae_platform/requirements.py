"""What a run needs of its data, and where each kind of data set gets what it lacks."""

import pyarrow as pa

from dcae_core.config import EvaluationConfig, RunConfig
from dcae_storage.checks import missing_by_drive
from dcae_storage.errors import DataError
from dcae_storage.manifest import Manifest

WITHOUT_POSES = "A method that learns from single frames, such as dcae, needs no poses."
_CURES = {
    "kitti": {
        "train": "Unpack data_depth_velodyne.zip there.",
        "truth": "Unpack data_depth_annotated.zip there, or set data.target=points.",
        "fx": "Unpack KITTI raw's calibration there.",
        "image": "Download those drives from KITTI raw ('synced+rectified data') and unpack them there.",
    },
    "nyu": {"train": "Put them in a folder named train.", "image": "Download those frames from NYUv2."},
    "folder": {
        "train": "It needs two frames or more, since some are kept for scoring.",
        "truth": "Put it in a folder named truth, or set data.target=points and data.hidden_share=0.2.",
        "fx": "Put the camera matrix in intrinsics.txt there.",
        "image": "Put them in a folder named image, or for the auto-encoder set method.guidance.weight=0.",
    },
}


def require(
    config: RunConfig, manifest: Manifest, train: pa.Table, trained_on: pa.Table, scored: pa.Table, split: str
) -> None:
    root, cures = manifest.root, _CURES[manifest.layout]

    def require_all(column: str, rows: pa.Table, where: str, need: str, cure: str = "") -> None:
        if drives := missing_by_drive(rows, column):
            raise DataError(f"{need}, and {where} has none for {drives} in {root}. {cure or cures[column]}")

    if config.trains and not len(train):
        raise DataError(f"{root} has no training frames. {cures['train']}")
    if config.trains and not len(trained_on):
        raise DataError(
            f"This run trains on ground truth, and no training frame in {root} has any. {cures['truth']}"
        )
    if config.trains and config.needs_poses:
        if manifest.layout == "nyu":
            raise DataError(f"This run needs consecutive frames, and {root} holds no drives. {WITHOUT_POSES}")
        for column, need in (("fx", "intrinsics"), ("image", "camera images")):
            require_all(
                column, trained_on, "train", f"Finding poses needs {need}", f"{cures[column]} {WITHOUT_POSES}"
            )
    for image, rows, where in zip(config.images, (trained_on, scored), ("train", split), strict=True):
        if image:
            require_all("image", rows, where, "This run needs camera images")
    if config.evaluation.scan_lines < EvaluationConfig().scan_lines:
        if manifest.layout == "nyu":
            raise DataError(f"{root} has no scan lines. Thin its input with evaluation.kept_share instead.")
        require_all("fx", scored, split, "Telling scan lines apart needs intrinsics")
