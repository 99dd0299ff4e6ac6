"""What a score is a score of."""

from typing import Any, Literal

from pydantic import BaseModel

# The split that a search is scored on: points taken out of the input, in frames taken out of training.
HELD_OUT = "held_out_points"
# The same in the validation frames, for data that has no ground truth.
VAL_POINTS = "held_out_points_of_val"


class DataLabel(BaseModel, frozen=True):
    kind: Literal["synthetic", "KITTI sample", "KITTI", "NYUv2 sample", "NYUv2", "own"]
    digest: str
    split: str
    train_frames: int
    scored_frames: int
    indoor: bool = False  # Scored by NYUv2's protocol, and shown in metres
    synthetic_training: bool = False  # Real frames are scored, but there were none to train on.

    @property
    def is_benchmark(self) -> bool:
        return self.kind in ("KITTI", "NYUv2")

    @property
    def label_free(self) -> bool:
        return self.split in (HELD_OUT, VAL_POINTS)

    @property
    def name(self) -> str:
        return f"{self.kind}, synthetic training" if self.synthetic_training else self.kind

    def columns(self) -> dict[str, Any]:
        """What stands beside a score wherever a program reads it."""
        synthetic = self.kind == "synthetic"
        return {"data": self.name, "synthetic": synthetic, "data_digest": self.digest, "split": self.split}

    def __str__(self) -> str:
        training = f"{self.train_frames:,} {'synthetic ' * self.synthetic_training}training frames"
        if self.label_free:
            return f"{self.kind} data: {training}, held-out points of {self.scored_frames:,} others scored"
        frames = "228x304 crops" if self.indoor else "whole frames"
        return f"{self.kind} data: {training}, {self.scored_frames:,} {frames} of {self.split} scored"
