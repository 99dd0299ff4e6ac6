"""The pictures that a page embeds, from which a reader picks two rows and a frame."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from dcae_platform.plan import Cell
from dcae_platform.records.trial import TrialFolder
from dcae_platform.report import choice
from dcae_platform.report.columns import rmse_column
from dcae_platform.report.pictures import GIVEN, PREDICTED, is_pictured, picture_files
from dcae_platform.report.summary import Summary
from dcae_platform.results.table import StudyResults
from dcae_storage.bucket import children

MOST_BYTES = 18_000_000  # 24 MB as base64


@dataclass(frozen=True)
class Picture:
    kind: str
    content: bytes
    rows: list[int]  # Rows that are given the same input share its picture.
    caption: str


@dataclass(frozen=True)
class Frame:
    name: str
    rank: int  # The worst has 1.
    width: int
    groups: list[list[Picture]]  # What is given, and then each kind of output
    lacking: list[int]  # The rows that have no pictures of it


@dataclass(frozen=True)
class Gallery:
    rows: list[str]
    left_out: int  # Rows with scores
    pair: tuple[int, int]  # The rows that it opens on
    frames: list[Frame]
    scored: int


def gallery(results: StudyResults, summaries: Sequence[Summary]) -> Gallery | None:
    """As many of the stored frames as fit, the worst first. If even one is too large, it loses rows."""
    rows = choice.pictured_rows(summaries)
    cells = [cell for _, cell in rows]
    ranked, stored = choice.worst_first(results, cells), [_stored(results, cell) for cell in cells]
    # A trial that other studies share may have pictures of their worst frames too.
    names = [name for name in ranked if 2 * sum(name in each for each in stored) >= len(cells)]
    frames, room = list[Frame](), MOST_BYTES
    for name in names[: 1 + choice.worst_count(len(cells), len(ranked))]:
        pictures, size = dict[tuple[str, bytes], list[int]](), 0
        for at, cell in enumerate(cells):
            own = _read(results, cell, stored[at].get(name))
            size += sum(len(key[1]) for key in own if key[0] not in GIVEN or key not in pictures)
            if size > room:
                break
            for key in own:
                pictures.setdefault(key, []).append(at)
        if size > room and frames:
            break
        if pictures:
            frames.append(_frame(results, cells, name, 1 + ranked.index(name), pictures))
        room -= size
    if not frames:
        return None
    left_out = sum(bool(row.scores) for row in summaries) - len(rows)
    return Gallery([cell.label for cell in cells], left_out, _pair(results, rows), frames, len(ranked))


def _stored(results: StudyResults, cell: Cell) -> dict[str, int]:
    """The index of each frame that it has pictures of."""
    folder = TrialFolder.of(results.out, cell.trial_id)
    listed = {"0", *(path.name for path in children(folder.pictures))}
    indices = choice.frame_indices(results, cell).items()
    return {name: at for name, at in indices if str(at) in listed and is_pictured(folder, at)}


def _read(results: StudyResults, cell: Cell, index: int | None) -> list[tuple[str, bytes]]:
    files = {} if index is None else picture_files(TrialFolder.of(results.out, cell.trial_id), index)
    return [(kind, path.read_bytes()) for kind, path in files.items()]


def _frame(
    results: StudyResults, cells: list[Cell], name: str, rank: int, found: dict[tuple[str, bytes], list[int]]
) -> Frame:
    def caption(kind: str, at: int) -> str:
        result = results.by_trial[cells[at].trial_id]
        error_mm = next(each.scores.rmse_mm for each in result.frame_scores if each.frame == name)
        error = f"RMSE {rmse_column(results.plan.data).with_unit(error_mm)} on this frame"
        return f"{kind} of {cells[at].label}: " + ", ".join([error, *result.flags])

    given, outputs = [], dict[str, list[Picture]]()
    for (kind, content), rows in found.items():
        if kind in GIVEN:
            given.append(Picture(kind, content, rows, kind))
        else:
            outputs.setdefault(kind, []).extend(
                Picture(kind, content, [at], caption(kind, at)) for at in rows
            )
    own = [picture for kind in outputs if kind not in PREDICTED for picture in outputs[kind]]
    groups = [
        sorted(given, key=lambda picture: GIVEN.index(picture.kind)),
        own,
        *(outputs.get(kind, []) for kind in PREDICTED),
    ]
    shown = {at for rows in found.values() for at in rows}
    lacking = [at for at in range(len(cells)) if at not in shown]
    return Frame(name, rank, _width(outputs["prediction"][0].content), list(filter(None, groups)), lacking)


def _width(content: bytes) -> int:
    try:
        return Image.open(io.BytesIO(content)).width
    except OSError:  # A damaged picture must not cost the page.
        return 640


def _pair(results: StudyResults, rows: list[tuple[Summary, Cell]]) -> tuple[int, int]:
    """The variant with the best mean, after the one that it is tested against."""
    goal = results.plan.objective

    def loss(at: int) -> float:
        value = rows[at][0].of(goal.name)
        return float("inf") if value is None else -value.mean if goal.maximise else value.mean

    if not (tested := [at for at, (row, _) in enumerate(rows) if row.base]):
        return 0, min(1, len(rows) - 1)
    best = min(tested, key=loss)
    base = rows[best][0].base, rows[best][1].group
    return next((at for at, (_, cell) in enumerate(rows) if (cell.variant, cell.group) == base), 0), best
