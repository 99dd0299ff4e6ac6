"""What a score is a score of."""

from typing import Any, Literal

from pydantic import BaseModel, model_validator

# What predictions are compared with. `auto` takes the first that the frames allow, but a search no truth.
ScoreOn = Literal["auto", "truth", "merged", "points"]
# The splits that a search is scored on, in frames taken out of training. Data without ground truth has
# splits such as `merged_scans_of_val`.
HELD_OUT: dict[ScoreOn, str] = {
    "truth": "held_out_truth",
    "merged": "merged_scans",
    "points": "held_out_points",
}
SYNTHETIC, OWN, SAMPLE = "synthetic", "own", " sample"


def split_name(score_on: ScoreOn, split: str | None) -> str:
    """Of these frames, scored in this way. None stands for the held-out training frames."""
    if split is None:
        return HELD_OUT[score_on]
    return split if score_on == "truth" else f"{HELD_OUT[score_on]}_of_{split}"


def split_parts(name: str) -> tuple[ScoreOn, str | None]:
    """The inverse of `split_name`."""
    first, _, split = name.partition("_of_")
    return next(((kind, split or None) for kind in HELD_OUT if HELD_OUT[kind] == first), ("truth", name))


class DataLabel(BaseModel, frozen=True):
    kind: str  # The title of its layout, with " sample" for a part of a benchmark; or "synthetic"
    digest: str
    split: str
    train_frames: int
    read_frames: int | None = None  # Those of them that a run is long enough to read, if not all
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
    def score_on(self) -> ScoreOn:
        return split_parts(self.split)[0]

    @property
    def selects(self) -> bool:
        """Whether the scored frames are held out of the training split, as a search's are."""
        return split_parts(self.split)[1] is None

    @property
    def truth_text(self) -> str:
        return {"points": "held-out points", "merged": "merged scans"}.get(self.score_on, "ground truth")

    @property
    def name(self) -> str:
        return f"{self.kind}, synthetic training" if self.synthetic_training else self.kind

    def columns(self) -> dict[str, Any]:
        """What stands beside a score wherever a program reads it."""
        synthetic = self.kind == SYNTHETIC
        return {"data": self.name, "synthetic": synthetic, "data_digest": self.digest, "split": self.split}

    @property
    def training_text(self) -> str:
        part = "" if self.read_frames is None else f"{self.read_frames:,} of "
        return f"{part}{self.train_frames:,} {'synthetic ' * self.synthetic_training}training frames"

    @property
    def scored_text(self) -> str:
        if self.selects or self.score_on != "truth":
            return f"{self.truth_text} of {self.scored_frames:,} other frames scored"
        return f"{self.scored_frames:,} {self.scored_as} of {self.split} scored"

    def __str__(self) -> str:
        return f"{self.kind} data: {self.training_text}, {self.scored_text}"
