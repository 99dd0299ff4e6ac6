"""A study, expanded: which trial fills which cell of its table."""

from typing import Any, Literal

from pydantic import BaseModel

from dcae_platform.records import Record

FILE_NAME = "plan.json"


class DataLabel(BaseModel, frozen=True):
    kind: Literal["synthetic", "KITTI sample", "KITTI"]
    digest: str
    split: str
    train_frames: int
    scored_frames: int

    def columns(self) -> dict[str, Any]:
        """What stands beside a score wherever a program reads it."""
        synthetic = self.kind == "synthetic"
        return {"data": self.kind, "synthetic": synthetic, "data_digest": self.digest, "split": self.split}

    def __str__(self) -> str:
        return (
            f"{self.kind} data: {self.train_frames:,} training frames, "
            f"{self.scored_frames:,} whole frames of {self.split} scored"
        )


class Cell(BaseModel, frozen=True):
    trial_id: str
    variant: str
    factors: dict[str, Any]
    seed: int
    steps: int
    reference: bool  # Scored for comparison, and not trained

    @property
    def group(self) -> str:
        """The levels of the crossed factors, such as `stem=raw`."""
        return ", ".join(f"{key.removeprefix('method.')}={level}" for key, level in self.factors.items())

    @property
    def label(self) -> str:
        return ", ".join(
            filter(None, [self.variant, self.group, "" if self.reference else f"seed {self.seed}"])
        )


class Published(BaseModel, frozen=True):
    """Figures from a paper, shown beside ours and never ranked with them."""

    source: str
    rmse_mm: dict[str, float]


class Plan(Record):
    name: str
    question: str
    key: str  # Of the parent run in MLflow
    baseline: str
    budget: str
    data: DataLabel
    published: Published | None
    cells: list[Cell]

    @property
    def trials(self) -> list[Cell]:
        return [cell for cell in self.cells if not cell.reference]

    @property
    def references(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.reference]
