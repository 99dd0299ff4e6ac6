"""Studies: what a file in sweeps/ declares."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dcae_core import presets
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.methods.base import MethodConfig
from dcae_platform.plan import Published

MAX_TRIALS = 10_000
_RESERVED = ("trials", "manifests", "mlartifacts")


@dataclass(frozen=True)
class Run:
    """One cell of a study's table, before any data is known."""

    variant: str
    factors: dict[str, Any]
    config: RunConfig
    reference: bool = False


@dataclass(frozen=True)
class Ablation:
    """Named variants of one config, crossed with factors, on shared seeds and equal budgets.

    A variant maps dotted keys to values. The others are compared with the first.
    """

    name: str
    base: RunConfig
    variants: Mapping[str, Mapping[str, Any]]
    across: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    question: str = ""
    published: Published | None = None

    def main(self) -> None:
        """Run or resume the study, with the flags on the command line."""
        from dcae_platform.cli.sweep import sweep_main

        sweep_main(self)

    def configured(self, budget: str, changes: Mapping[str, Any]) -> "Ablation":
        """With a named budget and changes to the base. Setting a crossed factor fixes its level."""
        base = self.base.with_budget(budget).changed(changes)
        across = {key: [changes[key]] if key in changes else levels for key, levels in self.across.items()}
        return replace(self, base=base, across=across)

    def expand(self, seeds: int) -> list[Run]:
        """The references, then the trials seed by seed, so that an interrupted study has whole seeds."""
        self._check(seeds)
        # Levels as the config holds them, so that 0 and 0.0 get one label and one column type.
        levels = [
            [self.base.changed({key: level}).flat()[key] for level in self.across[key]] for key in self.across
        ]
        groups = [dict(zip(self.across, group, strict=True)) for group in itertools.product(*levels)]
        trials = [
            Run(variant, factors, self.base.changed({**factors, **changes, "seed": self.base.seed + seed}))
            for seed in range(seeds)
            for factors in groups
            for variant, changes in self.variants.items()
        ]
        if not all(run.config.trains for run in trials):
            raise UsageError(
                f"{self.name} has nothing to train: its method does not learn, or budget.steps is 0. "
                "To score such a method, use: dcae evaluate --model NAME"
            )
        return [*self._references(trials[: len(groups) * len(self.variants)]), *trials]

    def _references(self, first_seed: list[Run]) -> Iterator[Run]:
        """What a trained model must beat: itself untrained, what it is built on, and IP-Basic."""
        methods: dict[str, MethodConfig] = {}
        for run in first_seed:
            methods |= run.config.method.baselines
            if run.variant == next(iter(self.variants)):
                yield Run("untrained", run.factors, run.config.untrained(), reference=True)
        methods |= {name: presets.named(name).method for name in ("ip-basic", "ip-basic-multiscale")}
        for name, method in methods.items():
            yield Run(name, {}, RunConfig(method=method, budget=self.base.budget).untrained(), reference=True)

    def _check(self, seeds: int) -> None:
        if not re.fullmatch(r"\w[\w-]*", self.name) or self.name in _RESERVED:
            raise UsageError(
                f"'{self.name}' cannot name a study's folder. Use letters, digits, _ and -, "
                f"and none of: {', '.join(_RESERVED)}."
            )
        varied = {key for changes in self.variants.values() for key in changes}
        if both := sorted(varied & set(self.across)):
            raise UsageError(f"A variant sets {both[0]}, which the study also crosses. Keep one of the two.")
        if shared := sorted(
            key for key in (*varied, *self.across) if key.split(".")[0] in ("seed", "budget")
        ):
            raise UsageError(f"All variants share their seeds and budget. Change {shared[0]} with --set.")
        count = seeds * len(self.variants)
        for levels in self.across.values():
            count *= len(levels)
        if not 1 <= count <= MAX_TRIALS:
            raise UsageError(f"{self.name} has {count:,} trials. It needs between 1 and {MAX_TRIALS:,}.")
