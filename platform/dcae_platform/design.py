"""How many seeds a study runs, and how close counts as the same."""

from pydantic import BaseModel, Field

from dcae_core.errors import UsageError

MARGIN, FIRST_SEEDS = 0.1, 3
_MOST_SEEDS = {"smoke": 3, "demo": 6, "quick": 24}
_USUAL_MOST_SEEDS = 12


class Design(BaseModel, frozen=True):
    """A group sequential design. Each look gets an equal part of the 5% that may be false verdicts."""

    looks: list[int] = Field(default_factory=list)  # Numbers of seeds. None means one look, at all there are.
    margin: float = MARGIN  # As a share of the base's error

    @property
    def same(self) -> str:
        return f"same within ±{100 * self.margin:g}%"


def looks_up_to(most: int) -> list[int]:
    """3, 4, 6, 8, 12, 16, 24 and so on. Looks that lie closer would cost more power than they save seeds."""
    rungs = sorted(first << doublings for first in (3, 4) for doublings in range(most.bit_length()))
    return [*(count for count in rungs if count < most), most]


def seed_range(budget: str, seeds: int | None, max_seeds: int | None) -> tuple[int, int]:
    """The seeds that every variant gets, and the most that one may get, from the user's flags."""
    if seeds is not None and max_seeds is not None:
        raise UsageError("Give --seeds for a fixed number of seeds, or --max-seeds to add them as needed.")
    if seeds is not None:
        return seeds, seeds
    most = _MOST_SEEDS.get(budget, _USUAL_MOST_SEEDS) if max_seeds is None else max_seeds
    return min(FIRST_SEEDS, most), most
