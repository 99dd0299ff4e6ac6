"""Training batches of random crops."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dcae_core.batch import Batch, OtherFrame, PhotometricView
from dcae_core.config import RunConfig
from dcae_core.data import colours
from dcae_core.data.crops import Crop
from dcae_core.data.merging import frames_to_use, merged_crop
from dcae_core.data.points import see_through
from dcae_core.data.source import ALL, FrameSource, FramesWithOthers, MovingFrames
from dcae_core.layers.guidance import TYPICAL_GREY
from dcae_core.layers.stems import TYPICAL_M
from dcae_core.layers.windows import without_outliers

# Separate random streams, so that variants which differ in one of these share the others.
_ORDER, _CROPS, _TURNS, _COLOURS, _NEIGHBOURS = range(5)

Sample = dict[str, np.ndarray]


class TrainingBatches(Dataset[Batch]):
    """The batch of each step, or one worker's `slots` in it.

    A sample depends only on the seed and its position in the run. So variants that share a seed see the
    same crops, workers split the batch that one worker would have had, and resuming needs no loader state.
    """

    def __init__(self, frames: FrameSource, config: RunConfig, slots: Sequence[int]) -> None:
        # Not the config itself: a spawned loader could not unpickle that of a user's method.
        self._settings, self._budget, self._seed = config.data, config.budget, config.seed
        self._others, self._needs_poses = config.training_frames, config.others_are_posed
        self._reads_image, self._photometric = bool(config.training_image), config.loss.photometric_weight
        self._frames, self._slots = frames, slots
        self._smallest = np.min([frames.size(index) for index in range(len(frames))], axis=0)
        self._size = np.minimum(self._smallest, (config.budget.crop_height, config.budget.crop_width))
        self._epoch, self._order = -1, np.empty(0, int)
        self._used = frames_to_use(config, len(frames))

    def __getitem__(self, step: int) -> Batch:
        budget = self._budget
        samples = [self._sample(step * budget.batch_size + slot) for slot in self._slots]
        fields = {name: torch.from_numpy(np.stack([each[name] for each in samples])) for name in samples[0]}
        fields |= {name: fields[name].permute(0, 3, 1, 2) for name in fields if name.endswith("image")}
        fields |= {name: fields[name][:, None] for name in fields if name.endswith("_m")}
        fields |= {name: fields[name].float() for name in fields if name.endswith(("intrinsics", "pose"))}

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.partition(".")[2]: fields[name] for name in fields if name.startswith(f"{prefix}.")}

        return Batch(
            sparse_m=fields["sparse_m"],
            target_m=fields["target_m"],
            image=fields.get("image"),
            intrinsics=fields["intrinsics"],
            photometric=PhotometricView(**view) if (view := part("photometric")) else None,
            progress=torch.tensor(step / budget.steps),
            **{kind: OtherFrame(**part(kind)) for kind in self._others},
        )

    def _random(self, stream: int, position: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream, position])

    def _frame(self, position: int) -> int:
        """Each pass over the data takes each frame in use once, in an order of its own."""
        epoch, place = divmod(position, len(self._used))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._random(_ORDER, epoch).permutation(self._used)
        return int(self._order[place])

    def _sample(self, position: int) -> Sample:
        settings, index, rng = self._settings, self._frame(position), self._random(_CROPS, position)
        crop = self._crop(index, rng)
        if settings.zoom > 1 or settings.rotation_deg:
            crop = self._turned(crop, self._random(_TURNS, position))
        sample = self._depths(index, crop, rng)
        sample["intrinsics"] = crop.intrinsics(self._frames.intrinsics(index))
        if self._reads_image:
            sample["image"] = self._image(index, crop)
        if self._photometric:
            sample |= self._neighbour(index, crop, sample["sparse_m"], self._random(_NEIGHBOURS, position))
        for kind in self._others:
            sample |= {f"{kind}.{name}": values for name, values in self._other(index, crop, kind).items()}
        if settings.colour_jitter and "image" in sample:
            factors = 1 + settings.colour_jitter * self._random(_COLOURS, position).uniform(-1, 1, 3)
            matrix = colours.jitter_matrix(sample["image"], *factors)
            for name in [name for name in sample if name.endswith("image")]:
                sample[name] = colours.recoloured(sample[name], matrix)
        return sample

    def _crop(self, index: int, rng: np.random.Generator) -> Crop:
        (height, width), (frame_height, frame_width) = self._size.tolist(), self._frames.size(index)
        left = int(rng.integers(frame_width - width + 1))
        strip_m = self._frames.sparse_m(index, ALL, slice(left, left + width))
        # Above the LiDAR's top beam there is little to learn from. A tall crop thus keeps to the bottom.
        lowest = frame_height - height
        highest = max(int(strip_m.any(axis=1).argmax()) - self._settings.headroom, 0)
        top = int(rng.integers(min(highest, lowest), lowest + 1))
        return Crop(top, left, height, width, flip=rng.random() < 0.5 and self._settings.flip)

    def _turned(self, crop: Crop, rng: np.random.Generator) -> Crop:
        settings = self._settings
        scale, angle_deg = rng.uniform(1, settings.zoom), settings.rotation_deg * rng.uniform(-1, 1)
        # Enlarged, it shows a part of its window, which may lie anywhere in that.
        down, right = self._size * (1 - 1 / scale) * rng.uniform(-0.5, 0.5, 2)
        return replace(crop, top=crop.top + down, left=crop.left + right, scale=scale, angle_deg=angle_deg)

    def _depths(self, index: int, crop: Crop, rng: np.random.Generator) -> Sample:
        settings, size = self._settings, self._frames.size(index)
        target_m = sparse_m = crop.cut(partial(self._frames.sparse_m, index), size) / crop.scale
        if settings.target == "truth":
            target_m = crop.cut(partial(self._frames.truth_m, index), size) / crop.scale
        elif settings.target == "none":
            target_m = np.zeros_like(sparse_m)
        elif settings.merges:
            merged = partial(merged_crop, cast(MovingFrames, self._frames), settings, index)
            target_m = crop.cut(merged, size) / crop.scale
        else:
            if settings.drop_see_through:
                target_m = np.where(see_through(sparse_m, keep_edges=settings.keep_edges), 0, sparse_m)
            if settings.drop_outliers:
                target_m = (
                    target_m * without_outliers(torch.tensor(sparse_m)[None, None])[0, 0].sign().numpy()
                )
        if settings.drawn_points:
            known = np.flatnonzero(target_m)
            count = min(round(settings.drawn_points * target_m.size / np.prod(size)), len(known))
            drawn, sparse_m = rng.choice(known, count, replace=False), np.zeros_like(target_m)
            sparse_m.flat[drawn] = target_m.flat[drawn]
        if settings.hidden_share:
            hidden = rng.random(sparse_m.shape, np.float32) < settings.hidden_share
            sparse_m = sparse_m * ~hidden
            target_m = target_m * hidden if settings.target == "points" and not settings.merges else target_m
        if settings.thinned_share and rng.random() < 0.5:
            sparse_m = sparse_m * (rng.random(sparse_m.shape, np.float32) >= settings.thinned_share)
        return {"sparse_m": sparse_m, "target_m": target_m}

    def _image(self, index: int, crop: Crop) -> np.ndarray:
        kind = self._settings.image
        if kind == "other":
            # Frames are in the order of their drives, so the farthest one is the least likely to be alike.
            index = (index + len(self._frames) // 2) % len(self._frames)
            top, left = np.minimum((crop.top, crop.left), self._frames.size(index) - self._size)
            crop = replace(crop, top=top, left=left)
        image = self._pixels(index, crop)
        return np.full_like(image, TYPICAL_GREY) if kind == "constant" else image

    def _other(self, index: int, crop: Crop, kind: str) -> Sample:
        frames = cast(FramesWithOthers, self._frames)
        found = frames.other(index, kind)
        if found and frames.size(found[0]) != frames.size(index):
            found = None
        other, pose = found or (index, np.eye(3, 4))
        sample = {
            "found": np.array(found is not None),
            "sparse_m": crop.cut(partial(frames.sparse_m, other), frames.size(other)) / crop.scale,
            "intrinsics": crop.intrinsics(frames.intrinsics(other)),
        }
        if self._reads_image:
            sample["image"] = self._pixels(other, crop)
        if self._needs_poses and pose is not None:
            sample["pose"] = crop.pose(pose, frames.intrinsics(index), frames.intrinsics(other))
        return sample

    def _neighbour(self, index: int, crop: Crop, sparse_m: np.ndarray, rng: np.random.Generator) -> Sample:
        """A window of twice the crop's size on a nearby frame, around where the crop lands in that."""
        motion, size = (
            cast(MovingFrames, self._frames).motion(index),
            np.minimum(self._smallest, 2 * self._size),
        )
        window, other, projection = Crop(0, 0, *size.tolist()), index, np.zeros((3, 4))
        if motion.poses:
            other, intrinsics = (
                list(motion.poses)[rng.integers(len(motion.poses))],
                self._frames.intrinsics(index),
            )
            depth_m = np.median(sparse_m[sparse_m > 0]) if sparse_m.any() else TYPICAL_M
            centre = (crop.width / 2, crop.height / 2, 1, 1 / depth_m)
            x, y, z = crop.projection(intrinsics, motion.poses[other], window) @ centre
            corner = np.clip(np.array([y, x]) / max(z, 1e-3) - size / 2, 0, self._frames.size(other) - size)
            window = replace(window, top=int(corner[0]), left=int(corner[1]))
            projection = crop.projection(intrinsics, motion.poses[other], window)
        return {
            "photometric.image": self._pixels(other, window),
            "photometric.projection": projection.astype(np.float32),
            "photometric.failures": np.array(motion.failure_share, np.float32),
        }

    def _pixels(self, index: int, crop: Crop) -> np.ndarray:
        def read(rows: slice, columns: slice) -> np.ndarray:
            return cast(np.ndarray, self._frames.image(index, rows, columns))

        return crop.cut(read, self._frames.size(index))
