"""A checked data set, and which of its frames a run reads."""

from dataclasses import dataclass
from pathlib import Path

from dcae_core.config import RunConfig
from dcae_core.errors import unknown
from dcae_platform.plan import DataLabel
from dcae_storage import checks, index, scenes
from dcae_storage.errors import DataError
from dcae_storage.frames import Frames
from dcae_storage.manifest import Manifest
from dcae_storage.planes import PlaneName
from dcae_storage.work import SILENT, Progress

_OFFICIAL_FRAMES = {"train": 85_898, "val": 6_852, "val_selection": 1_000}


@dataclass(frozen=True)
class Data:
    manifest: Manifest
    split: str  # The split that is scored

    @classmethod
    def open(cls, path: Path | None, progress: Progress = SILENT, split: str | None = None) -> "Data":
        """Index and check `path`, or the built-in scenes. The benchmark's selection is preferred."""
        manifest = index.open_data(path or scenes.built_in(progress), progress=progress)
        findings = checks.examine(manifest, progress=progress)
        findings.raise_faults()
        for remark in findings.remarks:
            progress.note(remark)
        if split is not None and split not in manifest.splits:
            raise unknown("split", split, manifest.splits)
        for candidate in [split] if split else ["val_selection", "val"]:
            if len(manifest.rows(candidate, "truth")):
                return cls(manifest, candidate)
        raise DataError(
            f"{manifest.root} has no ground truth in its {split or 'validation'} split, so nothing can be "
            "scored. Unpack data_depth_selection.zip there, and score val_selection."
        )

    def label(self, config: RunConfig) -> DataLabel:
        """What a score is a score of."""
        train, labelled = len(self.manifest.rows("train")), len(self.manifest.rows(self.split, "truth"))
        scored = min(labelled, config.budget.validation_frames or labelled)
        whole = scored == _OFFICIAL_FRAMES.get(self.split)
        whole &= not config.trains or train >= _OFFICIAL_FRAMES["train"]
        return DataLabel(
            kind="synthetic" if self.manifest.synthetic else "KITTI" if whole else "KITTI sample",
            digest=self.manifest.digest,
            split=self.split,
            train_frames=train,
            scored_frames=scored,
        )

    def drives(self, split: str) -> list[str]:
        return sorted(set(self.manifest.rows(split)["drive"].to_pylist()))

    def require(self, config: RunConfig) -> None:
        """Refuse a run that would stop for lack of a file."""
        if config.trains and not len(self.manifest.rows("train")):
            raise DataError(
                f"{self.manifest.root} has no training frames. Unpack data_depth_velodyne.zip there."
            )
        needs = {
            "train": config.trains and config.method.training_image,
            self.split: config.method.inference_image,
        }
        for split in (split for split, needed in needs.items() if needed):
            if drives := checks.missing_by_drive(self.manifest.rows(split), "image"):
                raise DataError(
                    f"This run needs camera images, and {split} has none for {drives}. Download those drives "
                    f"from KITTI raw ('synced+rectified data') and unpack them in {self.manifest.root}."
                )

    def training(self, config: RunConfig, *, build_cache: bool, progress: Progress = SILENT) -> Frames:
        """Opened without ground truth."""
        planes: list[PlaneName | None] = ["sparse", config.method.training_image]
        named = [plane for plane in planes if plane]
        return Frames(self.manifest, "train", named, build_cache=build_cache, progress=progress)

    def validation(self, config: RunConfig, *, build_cache: bool, progress: Progress = SILENT) -> Frames:
        planes: list[PlaneName | None] = ["sparse", "truth", config.method.inference_image]
        named, limit = [plane for plane in planes if plane], config.budget.validation_frames
        return Frames(
            self.manifest, self.split, named, limit=limit, build_cache=build_cache, progress=progress
        )
