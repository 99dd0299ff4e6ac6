"""Scoring a model on a data set. Needs no Ray."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from dcae_core.errors import UsageError, unknown
from dcae_core.evaluator import Diverged, score
from dcae_core.metrics import Scores
from dcae_platform.console import PROGRESS
from dcae_platform.data import Data
from dcae_platform.model import Model
from dcae_platform.trained_frames import require_comparable, seen_among
from dcae_storage import index, scenes
from dcae_storage.errors import first_few
from dcae_storage.manifest import KEY, Manifest

ALL_SPLITS = "all"


def score_model(
    model: Model, data_path: str | None, split: str | None
) -> tuple[list[Scores], dict[str, Any]]:
    """The scores of every frame that can be scored, and what they are scores of."""
    manifest = index.open_data(data_path or scenes.built_in("streets", PROGRESS), progress=PROGRESS)
    if split not in (None, ALL_SPLITS, *manifest.splits):
        raise unknown("split", split or "", [*manifest.splits, ALL_SPLITS])
    require_comparable(manifest, model.notes)
    if split == ALL_SPLITS:
        data = Data.checked(_unseen(manifest, model), PROGRESS, split)
    else:
        data = Data.checked(manifest, PROGRESS, split)
        _require_unseen(data, model)
    config = model.config.untrained().changed({"budget.validation_frames": None})
    data.require(config)
    frames = data.validation(config, build_cache=False)
    _tell_the_rest(data, len(frames), model)
    try:
        scores = [
            score(model.method, frames, at, model.device).scores
            for at in PROGRESS.track(range(len(frames)), len(frames), "Scoring")
        ]
    except Diverged as error:
        raise UsageError(f"{error} The model is broken; train it again.") from error
    trained = {"supervision": model.config.supervision, "inputs": config.method.inputs}
    return scores, data.label(config).columns() | {"data_digest": manifest.digest} | trained


def _require_unseen(data: Data, model: Model) -> None:
    rows = data.manifest.rows(data.scored_split)
    if len(seen := rows.filter(seen_among(data.manifest, data.scored_split, model.notes))):
        raise UsageError(
            f"Training and evaluation overlap: the model was trained on {len(seen):,} of the {len(rows):,} "
            f"frames of {data.scored_split}, or on their drives: {first_few(seen['sparse'].to_pylist())}. "
            "Score other frames, or give --split all for every frame that it never saw."
        )


def _unseen(manifest: Manifest, model: Model) -> Manifest:
    """With one split, in which a frame that several have counts once."""
    preferred, parts, taken = manifest.reader.layout.scored_splits, [], set[tuple[Any, ...]]()
    for split in sorted(manifest.splits, key=lambda split: (*preferred, split).index(split)):
        rows = manifest.rows(split).filter(~seen_among(manifest, split, model.notes))
        keys = list(zip(*rows.select(KEY[1:]).to_pydict().values(), strict=True))
        parts.append(rows.filter(pa.array([key not in taken for key in keys], pa.bool_())))
        taken.update(keys)
    if not len(table := pa.concat_tables(parts)):
        raise UsageError(f"The model was trained on every frame of {manifest.root}. Score other frames.")
    return replace(manifest, table=table.set_column(0, KEY[0], pa.repeat(ALL_SPLITS, len(table))))


def _tell_the_rest(data: Data, scored: int, model: Model) -> None:
    table, official = data.manifest.table, data.manifest.reader.layout.official_frames
    if data.scored_split == ALL_SPLITS and scored < len(table):
        PROGRESS.note(f"Of {len(table):,} frames that the model never saw, {scored:,} have ground truth.")
    elif (
        scored < len(table)
        and not official
        and model.notes.get("data", {}).get("digest") != data.manifest.digest
    ):
        PROGRESS.note(
            f"This scores {scored:,} of {len(table):,} frames, those of {data.scored_split}. --split all "
            "scores every frame that the model never saw."
        )
