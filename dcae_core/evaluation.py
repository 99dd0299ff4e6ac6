"""The settings under `evaluation`."""

from typing import Literal

from pydantic import Field

from dcae_core.settings import Settings


class EvaluationConfig(Settings):
    """What is changed for scoring alone. Runs that differ only in this share one trained model."""

    kept_share: float = Field(1, gt=0, le=1)
    """The share of the input's points to keep when scoring."""
    scan_lines: Literal[64, 32, 16, 8] = 64
    """How many of a 64-beam LiDAR's scan lines to keep when scoring."""

    @property
    def thins(self) -> bool:
        return self.kept_share < 1 or self.scan_lines < 64
