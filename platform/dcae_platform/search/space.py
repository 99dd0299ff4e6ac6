"""What a search declares: a base config, and the space of changes to it."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform.study import Study

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

# Dotted keys to a Range, a Choice or a fixed value; or any name to a Branch.
Space = Mapping[str, Any]
# Trials are judged after these shares of their steps, and the worse half stops.
_RUNGS = (4, 2)
_CURVE_FRAMES = 4


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`; whole ones if both are."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Choice:
    values: Sequence[Any]


@dataclass(frozen=True)
class Branch:
    """A choice among named spaces. Their parameters are drawn only when they are chosen."""

    spaces: Mapping[str, Space]


@dataclass(frozen=True)
class Search(Study):
    """Optuna's TPE with ASHA. It selects on held-out frames, and reruns its winner on fresh seeds."""

    space: Space

    def configured(self, budget: str, changes: Mapping[str, Any]) -> Search:
        """With a named budget and changes to the base. Setting a parameter takes it out of the search."""
        return replace(
            self,
            base=self.base.with_budget(budget).changed(changes),
            space=_without(self.space, changes),
            changes=changes,
        )

    @property
    def rungs(self) -> list[int]:
        steps = self.base.budget.steps
        return [steps // share for share in _RUNGS] if steps >= _RUNGS[0] else []

    def trial_config(self, changes: Mapping[str, Any]) -> RunConfig:
        """With a validation at every rung, on enough frames to stop a trial by."""
        budget = self.base.budget
        judged = {
            "budget.validations": _RUNGS[0] * max(1, budget.validations // _RUNGS[0]),
            "budget.curve_frames": max(budget.curve_frames, _CURVE_FRAMES),
        }
        return self.base.changed({**changes, **judged})

    def draw(self, trial: BaseTrial) -> dict[str, Any]:
        """The changes to the base that a trial's parameters stand for."""
        return _draw(self.space, trial)

    def config_at(self, parameters: Mapping[str, Any]) -> RunConfig | None:
        """That of a trial with these parameters. None if they are not a point of the space."""
        from optuna.trial import FixedTrial

        try:
            with warnings.catch_warnings(action="error"):  # Optuna only warns of a value out of its range.
                return self.trial_config(self.draw(FixedTrial(dict(parameters))))
        except ValueError, UserWarning:
            return None

    def default_parameters(self) -> dict[str, Any] | None:
        """The parameters that give the base itself, if it lies in the space."""
        return _locate(self.space, self.base.flat())

    def samples(self, trials: int) -> list[RunConfig]:
        """Random configs from the space. Drawing them shows up a bad key or value before any compute."""
        import optuna

        parts = list(_parts(self.space))
        self.check({key for key, _ in parts}, trials)
        if not any(isinstance(part, Range | Choice | Branch) for _, part in parts):
            raise UsageError(f"{self.name} has nothing left to search. Its space needs a Range or a Choice.")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        try:
            drawn = [self.draw(study.ask()) for _ in range(100)]
        except ValueError as error:
            raise UsageError(f"The space of {self.name} is faulty: {error}") from error
        # Random draws would hardly ever find a range whose very end is out of bounds.
        ends = [
            next(changes for changes in drawn if key in changes) | {key: end}
            for key, part in parts
            if isinstance(part, Range) and any(key in changes for changes in drawn)
            for end in (part.low, part.high)
        ]
        configs = [self.trial_config(changes) for changes in drawn + ends]
        for config in configs:
            self.require_training(config)
            if config.method.first_stage and not config.init:
                raise UsageError(
                    f"{config.method.name} starts from a first stage, which a search does not train. "
                    "Train it once with dcae train, and give that model as --set init=MODEL."
                )
            if config.borrows_model:
                raise UsageError("A search scores models as they were trained. Leave evaluation.* as it is.")
        return configs[: len(drawn)]


def _parts(space: Space) -> Iterator[tuple[str, Any]]:
    for key, part in space.items():
        yield key, part
        if isinstance(part, Branch):
            for inner in part.spaces.values():
                yield from _parts(inner)


def _without(space: Space, fixed: Mapping[str, Any]) -> Space:
    kept: dict[str, Any] = {}
    for key, part in space.items():
        if isinstance(part, Branch):
            # A branch that sets a fixed key to another value would undo the fixing.
            spaces = {
                name: _without(inner, fixed)
                for name, inner in part.spaces.items()
                if all(
                    isinstance(inner[k], Range | Choice) or inner[k] == fixed[k]
                    for k in inner.keys() & fixed.keys()
                )
            }
            kept |= {key: Branch(spaces)} if spaces else {}
        elif key not in fixed:
            kept[key] = part
    return kept


def _draw(space: Space, trial: BaseTrial) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, part in space.items():
        match part:
            case Branch(spaces):
                changes |= _draw(spaces[trial.suggest_categorical(key, list(spaces))], trial)
            case Choice(values):
                changes[key] = trial.suggest_categorical(key, values)
            case Range(int(low), int(high), log):
                changes[key] = trial.suggest_int(key, low, high, log=log)
            case Range(low, high, log):
                changes[key] = trial.suggest_float(key, low, high, log=log)
            case _:
                changes[key] = part
    return changes


def _locate(space: Space, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for key, part in space.items():
        value = settings.get(key)
        match part:
            case Branch(spaces):
                within = ((name, _locate(inner, settings)) for name, inner in spaces.items())
                chosen = next(({key: name} | inner for name, inner in within if inner is not None), None)
                if chosen is None:
                    return None
                found |= chosen
            case Choice(values) if value in values:
                found[key] = value
            case Range(low, high) if low <= (math.nan if value is None else value) <= high:
                found[key] = value
            case _ if part != value:
                return None
    return found
