"""What a table says of its settings: only what took effect, and why the rest did not."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from dcae_core.config import RunConfig
from dcae_core.effective import idle_settings
from dcae_storage.errors import first_few

_CROP = ("budget.crop_height", "budget.crop_width")


@dataclass(frozen=True)
class Asked:
    variant: str
    keys: Collection[str]  # That its variant and its factors set
    config: RunConfig
    settled: RunConfig  # As it runs


def conditions(
    base: RunConfig, changes: Mapping[str, Any], runs: Collection[Asked]
) -> tuple[dict[str, Any], list[str]]:
    """Those of `--set`'s changes that some trial has, and remarks on the settings that change nothing."""
    shown, meant = dict[str, Any](), {**changes, **base.flat()}
    idle_in: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for run in runs:
        asked, settled, idle = run.config.flat(), run.settled.flat(), idle_settings(run.config)
        for key in (key for key in (*changes, *run.keys) if key in asked):
            if key in idle and asked[key] != settled[key]:
                idle_in[key, idle[key]][run.variant] = None
            elif key not in idle and key in changes and asked[key] == meant[key]:
                shown[key] = settled[key] if key in _CROP else changes[key]
    remarks, everyone = [], {run.variant for run in runs}
    for (key, reason), names in idle_in.items():
        where = "" if names.keys() == everyone else f" on {first_few(list(names))}"
        remarks.append(f"{key} has no effect{where} where {reason}.")
    for run in list(runs)[:1]:
        asked_crop, crop = (
            f"{c.budget.crop_height}x{c.budget.crop_width}" for c in (run.config, run.settled)
        )
        if crop != asked_crop:
            remarks.append(f"Crops are {crop}, since one of {asked_crop} does not fit every training frame.")
    return {key: shown[key] for key in changes if key in shown}, remarks
