"""A study's stages, each as a study of its own that runs first."""

from collections.abc import Iterator, Sequence
from os import fspath
from typing import Any

from dcae_core.effective import effective
from dcae_core.errors import UsageError
from dcae_platform.study import Ablation, Run, Stage


def stage_studies(
    study: Ablation, runs: Sequence[Run]
) -> Iterator[tuple[Ablation, str | None, dict[int, str]]]:
    """Each stage's study, its data, and for each run's position the variant there that it starts from."""
    by_name: dict[str, dict[int, Stage]] = {}
    for at, run in enumerate(runs):
        if run.stage:
            by_name.setdefault(run.stage.name, {})[at] = run.stage
    for name, stages in by_name.items():
        first = next(iter(stages.values()))
        if any(
            (each.data, each.share, _budget(each)) != (first.data, first.share, _budget(first))
            for each in stages.values()
        ):
            raise UsageError(f"Two stages of {study.name} are named '{name}'. Give each a name of its own.")
        if not first.share > 0:
            raise UsageError(f"The share of the stage '{name}' must be above 0.")
        steps = max(round(first.share * study.base.budget.steps), 1)
        base = study.base.changed({"budget.steps": steps, "init": None} | _budget(first))
        variants: dict[str, dict[str, Any]] = {}
        names: dict[str, str] = {}  # By what a variant comes to
        chosen = {}
        for at in sorted(stages, key=lambda at: runs[at].reference):
            changes = {key: value for key, value in stages[at].changes.items() if key not in _budget(first)}
            config = effective(base.changed({key: value for key, value in changes.items() if key != "init"}))
            label = ", ".join(
                [runs[at].variant, *(f"{key}={level}" for key, level in runs[at].factors.items())]
            )
            chosen[at] = names.setdefault(repr((config, changes.get("init"))), label)
            variants.setdefault(chosen[at], changes)
        question = f"The stage {name} of {study.name}."
        stage = Ablation(
            f"{study.name}_{name}", base, variants, question=question, scenes=study.scenes, references=()
        )
        yield stage, None if first.data is None else fspath(first.data), chosen


def _budget(stage: Stage) -> dict[str, Any]:
    return {key: value for key, value in stage.changes.items() if key.startswith("budget.")}
