"""What a score is a score of."""

from typing import Any

from pydantic import BaseModel, model_validator

# The split that a search is scored on: points taken out of the input, in frames taken out of training.
HELD_OUT = "held_out_points"
# Before a split's name: the same in that split's frames, for data that has no ground truth.
POINTS_OF = f"{HELD_OUT}_of_"
SYNTHETIC, OWN, SAMPLE = "synthetic", "own", " sample"


class DataLabel(BaseModel, frozen=True):
    kind: str  # The title of its layout, with " sample" for a part of a benchmark; or "synthetic"
    digest: str
    split: str
    train_frames: int
    scored_frames: int
    indoor: bool = False  # Shown in metres
    synthetic_training: bool = False  # Real frames are scored, but there were none to train on.

    is_benchmark: bool = False
    scored_as: str = "whole frames"
    poses: str | None = None  # The digest of the poses that came with the training frames

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, values: Any) -> Any:
        """Then, all data but the user's own was of a benchmark, and all indoor frames were cropped."""
        if not isinstance(values, dict) or "scored_as" in values:
            return values
        kind = values.get("kind", OWN)
        return values | {
            "is_benchmark": kind not in (SYNTHETIC, OWN) and not kind.endswith(SAMPLE),
            "scored_as": "228x304 crops" if values.get("indoor") else "whole frames",
        }

    @property
    def label_free(self) -> bool:
        return self.split.startswith(HELD_OUT)

    @property
    def name(self) -> str:
        return f"{self.kind}, synthetic training" if self.synthetic_training else self.kind

    def columns(self) -> dict[str, Any]:
        """What stands beside a score wherever a program reads it."""
        synthetic = self.kind == SYNTHETIC
        return {"data": self.name, "synthetic": synthetic, "data_digest": self.digest, "split": self.split}

    @property
    def training_text(self) -> str:
        return f"{self.train_frames:,} {'synthetic ' * self.synthetic_training}training frames"

    @property
    def scored_text(self) -> str:
        if self.label_free:
            return f"held-out points of {self.scored_frames:,} other frames scored"
        return f"{self.scored_frames:,} {self.scored_as} of {self.split} scored"

    def __str__(self) -> str:
        return f"{self.kind} data: {self.training_text}, {self.scored_text}"
