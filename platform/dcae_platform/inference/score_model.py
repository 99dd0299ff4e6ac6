"""Scoring a model on a data set. Needs no Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError, unknown
from dcae_core.evaluator import Diverged, score
from dcae_core.metrics import Metric, Scores
from dcae_core.trainer import Start, initial_method
from dcae_platform.console import PROGRESS
from dcae_platform.data.dataset import Data
from dcae_platform.data.label import ScoreOn
from dcae_platform.data.trained_frames import require_comparable, seen_among, training_key
from dcae_platform.inference.model import Model
from dcae_storage import index, scenes
from dcae_storage.manifest import KEY, Manifest

ALL_SPLITS = "all"


def scoring_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Unless they say otherwise, every frame is scored."""
    for key in changes:
        if not (key.startswith("evaluation.") or key == "budget.validation_frames"):
            raise UsageError(
                f"Scoring cannot change {key}. It takes evaluation.* and budget.validation_frames."
            )
    return {"budget.validation_frames": None, **changes}


def score_model(
    model: Model,
    data_path: str | None,
    split: str | None,
    changes: Mapping[str, Any] = {},
    metrics: Sequence[Metric] = (),
    score_on: ScoreOn = "auto",
) -> tuple[list[Scores], dict[str, Any]]:
    """The scores of every frame that can be scored, and what they are scores of."""
    manifest = open_manifest(data_path)
    data, digest = unseen_data(manifest, split, {"the model": model.notes}, score_on), manifest.digest
    config = model.config.untrained().changed(scoring_changes(changes))
    method = model.method
    if config.scored_method != method.config:
        start = Start(init=Checkpoint(model.config, method.state_dict(), {}, {}))
        method = initial_method(config.changed({"method": config.scored_method}), model.device, start)
    data.require(config)
    frames = data.validation(config, build_cache=False)
    try:
        scores = [
            score(method, frames, at, model.device, metrics).scores
            for at in PROGRESS.track(range(len(frames)), len(frames), "Scoring")
        ]
    except Diverged as error:
        raise UsageError(f"{error} The model is broken; train it again.") from error
    trained = {
        "supervision": "unknown" if "imported" in model.notes else model.config.supervision,
        "inputs": config.scored_method.inputs,
    }
    return scores, data.label(config).columns() | {"data_digest": digest} | trained | dict(changes)


def open_manifest(path: str | None) -> Manifest:
    return index.open_data(path or scenes.built_in("streets", PROGRESS), progress=PROGRESS)


def unseen_data(
    manifest: Manifest, split: str | None, models: Mapping[str, Mapping[str, Any]], score_on: ScoreOn = "auto"
) -> Data:
    """The frames to score these models on, which are given as their notes by name. None has seen any."""
    if split not in (None, ALL_SPLITS, *manifest.splits):
        raise unknown("split", split or "", [*manifest.splits, ALL_SPLITS])
    # A study's models share their training frames, and each check decodes every scored one.
    distinct = {training_key(notes): (name, notes) for name, notes in list(models.items())[::-1]}.values()
    if split == ALL_SPLITS:
        for _, notes in distinct:
            require_comparable(manifest, notes)
        data = Data.checked(_unseen(manifest, [notes for _, notes in distinct]), PROGRESS, split, score_on)
    else:
        data = Data.checked(manifest, PROGRESS, split, score_on)
        for name, notes in distinct:
            data.require_unseen(
                notes, name, "Score other frames, or give --split all for every frame that it never saw."
            )
    own = any(notes.get("data", {}).get("digest") == manifest.digest for _, notes in distinct)
    _tell_the_rest(data, trained_on_it=own)
    return data


def _unseen(manifest: Manifest, models: Sequence[Mapping[str, Any]]) -> Manifest:
    """With one split, in which a frame that several have counts once."""
    preferred, parts, taken = manifest.reader.layout.scored_splits, [], set[tuple[Any, ...]]()
    for split in sorted(manifest.splits, key=lambda split: (*preferred, split).index(split)):
        unseen = np.ones(len(manifest.rows(split)), bool)
        for notes in models:
            unseen &= ~seen_among(manifest, split, notes)
        rows = manifest.rows(split).filter(unseen)
        keys = list(zip(*rows.select(KEY[1:]).to_pydict().values(), strict=True))
        parts.append(rows.filter(pa.array([key not in taken for key in keys], pa.bool_())))
        taken.update(keys)
    if not len(table := pa.concat_tables(parts)):
        raise UsageError(f"The model was trained on every frame of {manifest.root}. Score other frames.")
    return replace(manifest, table=table.set_column(0, KEY[0], pa.repeat(ALL_SPLITS, len(table))))


def _tell_the_rest(data: Data, *, trained_on_it: bool) -> None:
    table, official = data.manifest.table, data.manifest.reader.layout.official_frames
    scored = data.scorable
    if data.merged and data.scored_split == ALL_SPLITS:
        PROGRESS.note(f"Of {len(table):,} frames that the model never saw, {scored:,} have merged scans.")
    elif data.scored_split == ALL_SPLITS and scored < len(table):
        PROGRESS.note(f"Of {len(table):,} frames that the model never saw, {scored:,} have ground truth.")
    elif scored < len(table) and not official and not trained_on_it:
        PROGRESS.note(
            f"This scores {scored:,} of {len(table):,} frames, those of {data.scored_split}. --split all "
            "scores every frame that the model never saw."
        )
