"""Which trials and frames a report pictures. It follows from the scores alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from dcae_platform.plan import Cell
from dcae_platform.report.summary import Summary
from dcae_platform.results.table import StudyResults

_MOST_ROWS = 60
_FEWEST_FRAMES, _MOST_FRAMES, _MOST_PREDICTIONS = 2, 6, 120


def pictured_rows(summaries: Sequence[Summary]) -> list[tuple[Summary, Cell]]:
    """Each by its first seed that completed, never by its best."""
    rows = [row for row in summaries if row.scores][:_MOST_ROWS]
    return [(row, next(cell for cell in row.cells if cell.seed in row.scores)) for row in rows]


def worst_first(results: StudyResults, cells: Sequence[Cell]) -> list[str]:
    """All the scored frames, by the RMSE of the variants among these cells.

    The mean is geometric, or one variant that has collapsed would decide for all.
    """
    logs = defaultdict[str, list[float]](list)
    for cell in [cell for cell in cells if not cell.reference] or cells:
        for each in results.by_trial[cell.trial_id].frame_scores:
            logs[each.frame].append(math.log1p(each.scores.rmse_mm))
    return sorted(logs, key=lambda frame: -fmean(logs[frame]))


def worst_count(rows: int, scored: int) -> int:
    """Each costs a prediction for every row, which should stay small beside the scoring of one seed."""
    return max(_FEWEST_FRAMES, min(_MOST_FRAMES, scored // 3, _MOST_PREDICTIONS // max(rows, 1)))


def frame_indices(results: StudyResults, cell: Cell) -> dict[str, int]:
    """By name, since a variant may be scored on other frames than the rest."""
    return {each.frame: at for at, each in enumerate(results.by_trial[cell.trial_id].frame_scores)}
