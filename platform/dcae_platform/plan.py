"""A study, expanded: which trial fills which cell of its table."""

from typing import Any

from pydantic import BaseModel, Field

from dcae_core.metrics import HIGHER_IS_BETTER, Scores
from dcae_platform.data.label import DataLabel
from dcae_platform.design import Design
from dcae_platform.records.base import Record
from dcae_platform.records.trial import TrialFolder, TrialResult
from dcae_storage.bucket import Location

FILE_NAME = "plan.json"

RowKey = tuple[str, str]


def short_key(key: str) -> str:
    return key.removeprefix("method.").removeprefix("evaluation.")


def row_key(variant: str, factors: dict[str, Any]) -> RowKey:
    return variant, repr(factors)


class Cell(BaseModel, frozen=True):
    trial_id: str
    variant: str
    factors: dict[str, Any]
    seed: int
    steps: int
    reference: bool  # Scored for comparison, and not trained
    model_id: str | None = None  # The trial whose model this one scores, if it trains none itself
    sampled: dict[str, Any] = Field(default_factory=dict)  # What a search drew for it
    section: str = ""  # The part of the table that it stands in, and is compared within
    supervision: str = ""
    inputs: str = ""  # At inference
    origin: str = ""  # What a reference is that was trained elsewhere, such as an imported checkpoint
    old_code: bool = False  # Its model is from other code than the study's, which the user has accepted.
    start_of: str | None = None  # The variant that this reference is, before any training
    shown: bool = True  # A reference may be there only for its variant to be tested against.

    @property
    def row(self) -> RowKey:
        return row_key(self.variant, self.factors)

    @property
    def group(self) -> str:
        """Its section and the levels of the crossed factors, such as `stem=raw`."""
        levels = (f"{short_key(key)}={level}" for key, level in self.factors.items())
        return ", ".join(filter(None, [self.section, *levels]))

    @property
    def name(self) -> str:
        return f"{self.variant} ({self.origin})" if self.origin else self.variant

    @property
    def label(self) -> str:
        seed = "" if self.reference or self.sampled else f"seed {self.seed}"
        return ", ".join(filter(None, [self.name, self.group, seed]))


class Published(BaseModel, frozen=True, extra="forbid"):
    """Figures from a paper, by variant or by another name. Shown beside ours, and never ranked with them."""

    source: str
    rmse_mm: dict[str, float] = Field(default_factory=dict)
    mae_mm: dict[str, float] = Field(default_factory=dict)
    rel: dict[str, float] = Field(default_factory=dict)
    at: dict[str, Any] = Field(default_factory=dict)  # The levels of our factors that match the paper's
    claim: str = ""  # What the paper concludes, which is all there is where it gives only a plot

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        named = {"rmse_mm": self.rmse_mm, "mae_mm": self.mae_mm, "rel": self.rel}
        return {name: values for name, values in named.items() if values}


class Objective(BaseModel, frozen=True):
    name: str = "rmse_mm"
    maximise: bool = False

    def loss(self, scores: Scores | None) -> float | None:
        """Its value, with the sign that makes less better. None where it is undefined."""
        value = scores.get(self.name) if scores else None
        if value is None or not self.maximise:
            return value
        return 1 - value if self.name in HIGHER_IS_BETTER else -value  # A share's error is what it misses.


class SearchOutcome(BaseModel, frozen=True):
    latency: bool  # Whether it is a second objective
    winner: str | None = None  # Trial ids
    front: list[str] = Field(default_factory=list)
    rungs: list[int] = Field(default_factory=list)  # The steps at which trials could be pruned


class Plan(Record):
    name: str
    question: str
    key: str  # Of the parent run in MLflow
    code: str = ""  # The digest of the code that all methods share
    baseline: str
    budget: str
    data: DataLabel
    published: Published | None
    cells: list[Cell]
    changes: dict[str, Any] = Field(default_factory=dict)  # From the command line
    small: bool = False  # Whether --small replaced its networks
    axes: list[str] = Field(default_factory=list)  # Numeric settings to plot the error over
    remarks: list[str] = Field(default_factory=list)  # On the training data, and on settings without effect
    metrics: list[str] = Field(default_factory=list)  # The names of the user's own
    objective: Objective = Objective()
    design: Design = Design()
    scenes: dict[str, str] = Field(default_factory=dict)  # The drive or block of each scored frame
    trained_on: DataLabel | None = None  # If its models are another study's, scored on other data
    search: SearchOutcome | None = None
    winner_of: str | None = None  # The search's trial that this study runs again

    @property
    def trials(self) -> list[Cell]:
        return [cell for cell in self.cells if not cell.reference]

    @property
    def references(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.reference]

    @property
    def trial_ids(self) -> set[str]:
        """Of its cells, and of the models that they score."""
        return {key for cell in self.cells for key in (cell.trial_id, cell.model_id) if key}

    @property
    def sectioned(self) -> bool:
        return any(cell.section for cell in self.cells)

    @property
    def title(self) -> str:
        return f"{self.name} on {self.conditions}"

    @property
    def data_text(self) -> str:
        if not self.trained_on:
            return str(self.data)
        source = f"{self.trained_on.training_text} of {self.trained_on.kind} data"
        return f"{self.data.kind} data: {self.data.scored_text}, by models from {source}"

    @property
    def conditions(self) -> str:
        """All that a table which is copied out has to carry."""
        changed = ", ".join(f"{key}={value}" for key, value in self.changes.items())
        text = f"{self.data_text}. Budget {self.budget}." + " Small networks." * self.small
        return text + f" Set: {changed}." * bool(changed)

    @property
    def rerun_name(self) -> str:
        """The study in which a search's winner meets the default."""
        return f"{self.name}_winner"

    def pruning_record(self, out: Location, trial_id: str) -> Location:
        """Not in the trial's folder, because another study may yet train that trial to its end."""
        return out / self.name / "pruned" / f"{self.key}-{trial_id}.json"

    def pruned(self, out: Location, trial_id: str) -> TrialResult | None:
        return TrialResult.read_if_whole(self.pruning_record(out, trial_id)) if self.search else None

    def result(self, out: Location, trial_id: str) -> TrialResult | None:
        return self.pruned(out, trial_id) or TrialFolder.of(out, trial_id).result()
