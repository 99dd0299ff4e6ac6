"""A checked data set, and which of its frames a run reads."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dcae_core.config import RunConfig
from dcae_core.data.merging import frames_to_use
from dcae_core.data.source import FrameSource
from dcae_core.data.views import HeldOutPoints, Thinned
from dcae_core.errors import UsageError, unknown
from dcae_core.methods.base import ImageKind
from dcae_platform.data.held_out import held_out
from dcae_platform.data.label import SAMPLE, SYNTHETIC, DataLabel, ScoreOn, split_name, split_parts
from dcae_platform.data.merged_truth import MergedTruth, merge, merged_rows
from dcae_platform.data.motion import Posed
from dcae_platform.data.other_frames import WithOthers
from dcae_platform.data.requirements import require
from dcae_platform.data.trained_frames import record_of, require_comparable, seen_among
from dcae_storage import atomic, checks, index, scenes
from dcae_storage.bucket import Location
from dcae_storage.cache import Caching
from dcae_storage.errors import DataError, first_few
from dcae_storage.frames import Frames
from dcae_storage.hashes import content_hash
from dcae_storage.layouts import Layout
from dcae_storage.manifest import Manifest
from dcae_storage.planes import FilePlane, PlaneName
from dcae_storage.work import SILENT, Progress

_INDOOR_M = 8  # Nine tenths of a room's points lie nearer.
_BLOCKS = 10


def reading(config: RunConfig) -> Hashable:
    """Equal for runs that need the same of their data."""
    target = config.data.target, config.data.merges, config.training_image
    asked = config.needs_poses, config.needs_motion, *config.training_frames
    camera = config.method.needs_intrinsics, config.trains_with_intrinsics, config.method.indoor_fault
    return config.trains, config.trains_here, config.images, target, camera, asked


@dataclass(frozen=True)
class Data:
    manifest: Manifest
    split: str  # The split that is scored
    stand_in: Manifest | None = None  # Synthetic frames to train on, where `manifest` has none
    shared_folder: Location | None = None  # Which every node sees, for what is computed from the frames
    near: bool = False  # Whether its depths are those of a room, or less
    held_out: tuple[int, ...] = ()  # The places of the training frames that are scored instead
    merged: Location | None = None  # The file of the merged scans, if those are the truth

    @classmethod
    def open(
        cls,
        path: Location | str | None,
        progress: Progress = SILENT,
        split: str | None = None,
        score_on: ScoreOn = "auto",
    ) -> Data:
        """Index and check `path`, or the built-in streets. Its layout says which split is preferred."""
        return cls.checked(
            index.open_data(path or scenes.built_in("streets", progress), progress=progress),
            progress,
            split,
            score_on,
        )

    @classmethod
    def checked(
        cls,
        manifest: Manifest,
        progress: Progress = SILENT,
        split: str | None = None,
        score_on: ScoreOn = "auto",
    ) -> Data:
        findings, layout = checks.examine(manifest, progress=progress), manifest.reader.layout
        findings.raise_faults()
        for remark in findings.remarks:
            progress.note(remark)
        if split is not None and split not in manifest.splits:
            raise unknown("split", split, manifest.splits)
        near = all(each.input and each.input.far_m < _INDOOR_M for each in findings.splits)
        for candidate in [split] if split else layout.scored_splits:
            if score_on in ("auto", "truth") and len(manifest.rows(candidate, "truth")):
                return cls(manifest, candidate, near=near)
            unlabelled = not layout.official_frames if score_on == "auto" else score_on != "truth"
            if unlabelled and candidate in manifest.splits:
                return cls(manifest, candidate, near=near)._without_labels(candidate, score_on, progress)
        raise DataError(
            f"{manifest.root} has no ground truth in its {split or 'validation'} split, so nothing can be "
            f"scored. {layout.cures.scored}"
        )

    @classmethod
    def open_rooms(
        cls, path: Location | str | None, progress: Progress = SILENT, score_on: ScoreOn = "auto"
    ) -> Data:
        """NYUv2, or the built-in rooms. Those also do the training for a folder of test frames alone."""
        data = cls.open(path or scenes.built_in("rooms", progress), progress, score_on=score_on)
        if data.manifest.reader.layout.stand_in != "rooms":
            raise DataError(
                f"This study is for NYUv2, and {data.manifest.root} holds other data. Give NYUv2 as --data, "
                "or neither --data nor DCAE_DATA for synthetic rooms."
            )
        if len(data.manifest.rows("train")):
            return data
        progress.note(f"{data.manifest.root} has no train folder, so the models train on synthetic rooms.")
        return replace(data, stand_in=index.open_data(scenes.built_in("rooms", progress)))

    def for_selection(self, score_on: ScoreOn = "auto", progress: Progress = SILENT) -> Data:
        """Scores held-out training frames, and reads no ground truth unless it is told to."""
        frames = Frames(self._train, "train", ["sparse"])
        eligible = frames.rows["truth" if score_on == "truth" else "sparse"].is_valid().to_numpy()
        if len(frames) and not eligible.any():
            raise DataError(f"No training frame in {self._train.root} has ground truth to select on.")
        if len(frames) < 2 or (chosen := held_out(frames, eligible)).all():
            raise DataError(
                "A search needs two training frames or more, since it holds some out to select on."
            )
        data = replace(
            self,
            split=split_name("truth", None),
            held_out=tuple(np.flatnonzero(chosen).tolist()),
            merged=None,
        )
        return data if score_on == "truth" else data._without_labels(None, score_on, progress)

    def _without_labels(self, split: str | None, score_on: ScoreOn, progress: Progress) -> Data:
        """On merged scans where those can be had, since they rank models as ground truth does."""
        data = replace(self, split=split_name("points", split))
        if score_on != "points" and (path := merge(data._scored, data.scored_split, data._among, progress)):
            return replace(data, split=split_name("merged", split), merged=path)
        if score_on == "merged":
            raise DataError(
                f"The scans of the scored frames in {data._scored.root} cannot be merged. That needs "
                "consecutive frames of a moving camera, with images and intrinsics. Use --score-on points."
            )
        return data

    @property
    def score_on(self) -> ScoreOn:
        return split_parts(self.split)[0]

    @property
    def scored_split(self) -> str:
        """The manifest's split that the scored frames are in."""
        return split_parts(self.split)[1] or "train"

    @property
    def _scored(self) -> Manifest:
        return self._train if self.held_out else self.manifest

    @cached_property
    def _among(self) -> np.ndarray:
        """Mask of the frames of `scored_split` that can be scored."""
        rows = self._scored.rows(self.scored_split)
        if self.merged:
            return np.isin(np.arange(len(rows)), merged_rows(self.merged))
        having = rows["truth" if self.score_on == "truth" else "sparse"].is_valid().to_numpy()
        return having & self._held_out if self.held_out else having

    @property
    def layout(self) -> type[Layout]:
        return self.manifest.reader.layout

    @property
    def _train(self) -> Manifest:
        return self.stand_in or self.manifest

    @cached_property
    def _held_out(self) -> np.ndarray:
        return np.isin(np.arange(len(self._train.rows("train"))), self.held_out)

    def _trained_on(self, config: RunConfig) -> np.ndarray:
        """Mask of the training frames that such a run reads."""
        if config.data.target != "truth":
            return ~self._held_out
        return ~self._held_out & self._train.rows("train")["truth"].is_valid().to_numpy()

    def left_out(self, config: RunConfig) -> str:
        """A sentence on the training frames that such a run cannot use; empty if it uses all."""
        used, total = int(self._trained_on(config).sum()), int((~self._held_out).sum())
        if not config.trains or used == total:
            return ""
        drives = checks.missing_by_drive(self._train.rows("train").filter(~self._held_out), "truth")
        return (
            f"Training on ground truth uses {used:,} of {total:,} training frames, and leaves out those that "
            f"have none: {drives}."
        )

    @property
    def scorable(self) -> int:
        """How many frames can be scored."""
        return int(self._among.sum())

    def listed(self, config: RunConfig) -> Frames:
        """The frames that such a run scores, without any of their files."""
        limit = config.budget.validation_frames
        return Frames(self._scored, self.scored_split, [], among=self._among, limit=limit)

    def scenes(self, config: RunConfig) -> dict[str, str]:
        """The drive or block of each frame that such a run scores, by its name."""
        frames = self.listed(config)
        drives = frames.rows["drive"].to_pylist()
        if not self.layout.has_sequences:  # Neighbours in its list may yet show one place.
            drives = [f"{drive} {at * _BLOCKS // len(drives)}" for at, drive in enumerate(drives)]
        return {frames.name(at): drive for at, drive in enumerate(drives)}

    def label(self, config: RunConfig) -> DataLabel:
        """What a score is a score of."""
        layout, train = self.layout, int(self._trained_on(config).sum())
        scored = min(self.scorable, config.budget.validation_frames or self.scorable)
        read = min(len(frames_to_use(config, train)), config.budget.steps * config.budget.batch_size)
        official = layout.official_frames
        whole = scored == official.get(self.split) and (not config.trains or read >= official.get("train", 0))
        synthetic = self._scored.synthetic
        title = layout.title + SAMPLE if official and not whole else layout.title
        digest = self.manifest.digest
        return DataLabel(
            kind=SYNTHETIC if synthetic else title,
            digest=content_hash((digest + self.stand_in.digest).encode()) if self.stand_in else digest,
            split=self.split,
            train_frames=train,
            read_frames=read if config.trains and read < train else None,
            scored_frames=scored,
            indoor=layout.indoor or (self.near and not official),
            is_benchmark=whole and not synthetic,
            scored_as=layout.scored_as,
            poses=self._train.poses_digest,
            synthetic_training=self.stand_in is not None and not synthetic,
        )

    def drives(self, split: str) -> list[str]:
        return sorted(set(self.manifest.rows(split)["drive"].to_pylist()))

    def notes(self, config: RunConfig) -> dict[str, Any]:
        """What a checkpoint records of its training data, so that it is never scored on that."""
        trained = record_of(self._train, self._trained_on(config))
        return {"data": self.label(config).model_dump(), "drives": self.drives("train"), "trained": trained}

    @cached_property
    def largest_crop(self) -> tuple[int, int] | None:
        """The height and width that fit every training frame. None if there are no such frames."""
        rows = self._train.rows("train")
        return (int(np.min(rows["height"])), int(np.min(rows["width"]))) if len(rows) else None

    def require(self, config: RunConfig) -> None:
        """Refuse a run that would stop for lack of a file."""
        if (fault := config.method.indoor_fault) and (self.layout.indoor or self.near):
            raise UsageError(f"{self.manifest.root} has depths as near as a room's. {fault}")
        train = self._train.rows("train")
        scored = self._scored.rows(self.scored_split)
        require(
            config, self.manifest, train, train.filter(self._trained_on(config)), scored, self.scored_split
        )

    def require_unseen(self, notes: Mapping[str, Any], name: str, cure: str = "Score other frames.") -> None:
        """Refuse the model of these notes if it, or its start, was trained on scored frames."""
        manifest, among = self._scored, self._held_out if self.held_out else None
        require_comparable(manifest, notes)
        rows = manifest.rows(self.scored_split)
        if len(seen := rows.filter(seen_among(manifest, self.scored_split, notes, among))):
            scored = f"{len(rows):,} frames of {self.scored_split}"
            if among is not None:
                scored, cure = f"{among.sum():,} frames that a search selects on", "Start from another model."
            raise UsageError(
                f"Training and evaluation overlap: {name} was trained on {len(seen):,} of the {scored}, or "
                f"on their drives: {first_few(seen['sparse'].to_pylist())}. {cure}"
            )

    def training(
        self, config: RunConfig, *, build_cache: Caching, progress: Progress = SILENT
    ) -> FrameSource:
        """Opened without ground truth, unless that is the target."""
        frames = self._training_frames(config, build_cache, progress)
        posed = self._with_poses(frames, config, bool(build_cache)) if config.needs_motion else None
        if config.training_frames:
            return WithOthers(frames, posed, config.training_frames, with_poses=config.others_are_posed)
        return posed or frames

    def posed(self, config: RunConfig) -> Posed:
        return self._with_poses(self._training_frames(config, False, SILENT), config, False)

    def _with_poses(self, frames: Frames, config: RunConfig, caching: bool) -> Posed:
        used = frames_to_use(config, len(frames))
        return Posed(frames, self.shared_folder, merging=config.data.merges, used=used, caching=caching)

    def _training_frames(self, config: RunConfig, build_cache: Caching, progress: Progress) -> Frames:
        planes, cached = _training_planes(config)
        return Frames(
            self._train,
            "train",
            planes,
            among=~self._held_out,
            build_cache=build_cache,
            uncached=[plane for plane in planes if plane not in cached],
            progress=progress,
        )

    def cached_planes(self, config: RunConfig) -> list[FilePlane]:
        """Of the training split."""
        return [FilePlane(self._train, "train", name) for name in _training_planes(config)[1]]

    def validation(
        self,
        config: RunConfig,
        *,
        build_cache: Caching,
        progress: Progress = SILENT,
        image: ImageKind | None = None,
    ) -> FrameSource:
        """With the image that the run reads, unless another is named."""
        image = image or config.images[1]
        frames: FrameSource = Frames(
            self._scored,
            self.scored_split,
            _given("sparse", "truth" if self.score_on == "truth" else None, image),
            among=self._among,
            limit=config.budget.validation_frames,
            scored=True,
            build_cache=build_cache,
            progress=progress,
        )
        if self.score_on != "truth":
            frames = MergedTruth(frames, self.merged) if self.merged else HeldOutPoints(frames)
        return Thinned(frames, config.evaluation) if config.evaluation.thins else frames

    def stored(self, folder: Location) -> StoredData:
        """Write the manifests, so that workers read the very frames that the driver checked."""
        paths = []
        for manifest in filter(None, (self.manifest, self.stand_in)):
            # Data of one digest may yet be read by another layout, or come with other poses.
            variant = content_hash(f"{manifest.layout} {manifest.poses_digest}".encode())[:8]
            paths.append(folder / f"{manifest.digest}-{variant}.parquet")
            manifest.write(paths[-1])
        if merged := self.merged and folder / "merged" / self.merged.name:
            atomic.copy(self.merged, merged)
        return StoredData(tuple(paths), self.split, self.near, self.held_out, merged)


@dataclass(frozen=True)
class StoredData:
    manifests: tuple[Location, ...]
    split: str
    near: bool = False
    held_out: tuple[int, ...] = ()
    merged: Location | None = None

    def open(self) -> Data:
        manifest, *stand_in = map(Manifest.read, self.manifests)
        folder = self.manifests[0].parent
        return Data(
            manifest, self.split, next(iter(stand_in), None), folder, self.near, self.held_out, self.merged
        )


def _training_planes(config: RunConfig) -> tuple[list[PlaneName], list[PlaneName]]:
    """All that it opens, and those that its steps read. Images that only give the poses are read once."""
    depths = _given("sparse", "truth" if config.data.target == "truth" else None)
    planes = depths + _given(config.training().images[0])
    return planes, planes if config.training_image else depths


def _given(*planes: PlaneName | None) -> list[PlaneName]:
    return [plane for plane in planes if plane]
