"""Studies: what a file in sweeps/ declares."""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, get_args

from torch import nn

from dcae_core import presets
from dcae_core.config import DataConfig, LossConfig, RunConfig
from dcae_core.errors import UsageError, unknown
from dcae_core.methods.base import ImageKind, MethodConfig
from dcae_core.metrics import CONFIDENCE_NAMES, HIGHER_IS_BETTER, SCORE_NAMES
from dcae_platform import plugins
from dcae_platform.data.label import ScoreOn
from dcae_platform.design import MARGIN
from dcae_platform.plan import Objective, Published
from dcae_storage.scenes import Scenes

if TYPE_CHECKING:
    from dcae_platform.api import Finished

MAX_TRIALS = 10_000
_RESERVED = ("trials", "manifests", "mlartifacts", "pretrained")
_THINNING = ("evaluation.kept_share", "evaluation.scan_lines")

_OWN_PARTS = ("method", "data", "loss", "optimizer", "init")

Grid = Mapping[str, Sequence[Any]]
Variant = Mapping[str, Any] | RunConfig


@dataclass(frozen=True)
class Stage:
    """A training that comes first. A variant starts from its model with `{"init": stage}`.

    It trains the variant's method with the base's other settings and then `changes`, on the variant's seed.
    Variants for which that comes to the same share one training.
    """

    name: str
    data: str | PathLike[str] | None = None  # None takes the built-in synthetic scenes.
    changes: Mapping[str, Any] = field(default_factory=dict)
    share: float = 1  # Its steps, over the budget's


@dataclass(frozen=True)
class Frozen:
    """A checkpoint, to score as it is. Any name of a model will do."""

    name: str
    checkpoint: str | PathLike[str]


@dataclass(frozen=True)
class TorchModule:
    """Any network that takes (1, 1, H, W) metres, and the uint8 image if `image` asks, and returns depth."""

    name: str
    module: nn.Module
    image: ImageKind | None = None


@dataclass(frozen=True)
class Predictions:
    """A folder of depth PNGs from any source, named after the scored frames' files."""

    name: str
    folder: str | PathLike[str]
    depth_scale: float | None = None  # By default, the data's


Outside = Frozen | TorchModule | Predictions


@dataclass(frozen=True)
class Run:
    """One cell of a study's table, before any data is known."""

    variant: str
    factors: dict[str, Any]
    config: RunConfig
    reference: bool = False
    section: str = ""
    stage: Stage | None = None  # Whose model it starts from, with the changes that its variant makes there
    outside: Outside | None = None  # What is scored in place of the config's method
    start_of: str | None = None  # The variant that it is, untrained
    shown: bool = True


@dataclass(frozen=True)
class Study:
    name: str
    base: RunConfig
    _: KW_ONLY
    question: str = ""
    scenes: Scenes = "streets"  # With `rooms`, it takes NYUv2 in place of KITTI.
    changes: Mapping[str, Any] = field(default_factory=dict)  # What `configured` has made to the base
    metrics: Sequence[Callable[..., float | None]] = ()  # Of (predicted_m, truth_m), for each frame
    objective: str = "rmse_mm"  # The score, or the metric's name, that verdicts and searches go by
    maximise: bool = False  # Whether more of a metric of one's own is better
    score_on: ScoreOn = "auto"  # What serves as the truth; in a search, for the selection
    margin: float = MARGIN  # The share of the base's error within which a variant counts as the same

    def main(self) -> None:
        """Run or resume the study, with the flags on the command line."""
        from dcae_platform.cli.sweep import sweep_main

        if not plugins.loading.get():
            sweep_main(self)

    def run(
        self, data: str | PathLike[str] | None = None, out: str | PathLike[str] | None = None, **flags: Any
    ) -> Finished:
        """Run or resume the study from Python. `flags` are the command line's, as in `api.Flags`."""
        from dcae_platform.api import run_from_python

        return run_from_python(self, data, out, flags)

    @property
    def goal(self) -> Objective:
        own = [getattr(function, "__name__", "") for function in self.metrics]
        if self.objective not in (known := [*SCORE_NAMES, *CONFIDENCE_NAMES, *own]):
            raise unknown("objective", self.objective, known)
        if self.maximise and self.objective not in (*own, *HIGHER_IS_BETTER):
            raise UsageError(f"{self.objective} is an error, so it cannot be maximised.")
        return Objective(name=self.objective, maximise=self.maximise or self.objective in HIGHER_IS_BETTER)

    def check(self, varied: set[str], trials: int) -> None:
        if not re.fullmatch(r"\w[\w-]*", self.name) or self.name in _RESERVED:
            raise UsageError(
                f"'{self.name}' cannot name a study's folder. Use letters, digits, _ and -, "
                f"and none of: {', '.join(_RESERVED)}."
            )
        if shared := sorted(key for key in varied if key.split(".")[0] in ("seed", "budget")):
            raise UsageError(f"All trials share their seeds and budget. Change {shared[0]} with --set.")
        if self.score_on not in get_args(ScoreOn):
            raise unknown("kind of truth", self.score_on, get_args(ScoreOn))
        if not 0 < self.margin < 1:
            raise UsageError(f"The margin is a share, such as 0.05 for 5%, so it cannot be {self.margin:g}.")
        if not 1 <= trials <= MAX_TRIALS:
            raise UsageError(f"{self.name} has {trials:,} trials. It needs between 1 and {MAX_TRIALS:,}.")

    def require_training(self, config: RunConfig) -> None:
        if not config.trains:
            raise UsageError(
                f"{self.name} has nothing to train: its method does not learn, or budget.steps is 0. "
                "To score such a method, use: dcae evaluate --model NAME"
            )
        if config.supervision == "input points" and config.method.copies_points:
            raise UsageError(
                f"{config.method.name} copies its input points, so it cannot learn from them. Set "
                "data.hidden_share=0.2, or method.keep_points=false."
            )


@dataclass(frozen=True)
class Ablation(Study):
    """Named variants of one config, crossed with factors, on shared seeds and equal budgets.

    A variant maps dotted keys to values, or is a preset, which brings its method, data, loss and optimiser.
    The others are compared with `baseline`, by default the first. `sections` splits the table, and each part
    then has a base of its own. `across` gives each factor's levels. A list of such grids runs them side by
    side, not crossed.
    """

    variants: Mapping[str, Variant]
    across: Grid | Sequence[Grid] = field(default_factory=dict)
    _: KW_ONLY
    baseline: str | None = None
    published: Published | None = None
    sections: Literal["supervision", "inputs"] | None = None
    references: Sequence[str | Outside] = ("ip-basic", "ip-basic-multiscale")  # Rows that are not trained
    on_request: Collection[str] = ()  # Variants that run only when `only` names them
    small: bool = False  # Whether `with_small_networks` has made it

    @property
    def grids(self) -> list[Grid]:
        return [self.across] if isinstance(self.across, Mapping) else list(self.across)

    @property
    def crossed(self) -> set[str]:
        return {key for grid in self.grids for key in grid}

    @property
    def compared_with(self) -> str:
        return self.baseline or next(iter(self.variants))

    @property
    def varied(self) -> dict[str, Mapping[str, Any]]:
        """Each variant that runs, as its changes to the base."""
        return {
            name: {part: getattr(variant, part) for part in _OWN_PARTS}
            if isinstance(variant, RunConfig)
            else variant
            for name, variant in self.variants.items()
            if name not in self.on_request
        }

    def only(self, names: Collection[str]) -> Ablation:
        """These variants and no others, beside the baseline if one is named."""
        for name in names:
            if name not in self.variants:
                raise unknown("variant", name, self.variants)
        kept = {name: variant for name, variant in self.variants.items() if name in (*names, self.baseline)}
        return replace(self, variants=kept, on_request=())

    def with_small_networks(self) -> Ablation:
        """Each preset that has a small form is replaced by it, and a variant named after one is renamed."""

        def small(config: RunConfig) -> RunConfig:
            return presets.named(name) if (name := presets.small_name(config)) else config

        def renamed(name: str) -> str:
            variant = self.variants.get(name)
            config = variant if isinstance(variant, RunConfig) else self.base
            return f"{name}-small" if presets.small_name(config) == f"{name}-small" else name

        variants = {
            name: small(variant) if isinstance(variant, RunConfig) else variant
            for name, variant in self.variants.items()
        }
        if (small(self.base), variants) == (self.base, self.variants):
            raise UsageError(f"No preset in {self.name} has a small form. Leave out --small.")
        return replace(
            self,
            base=small(self.base),
            variants={renamed(name): variant for name, variant in variants.items()},
            baseline=self.baseline and renamed(self.baseline),
            on_request=[renamed(name) for name in self.on_request],
            small=True,
        )

    def variant_named(self, name: str) -> str:
        """A small network's variant also answers to the name that it has in the study's file."""
        return (
            f"{name}-small"
            if self.small and name not in self.variants and f"{name}-small" in self.variants
            else name
        )

    @property
    def axes(self) -> list[str]:
        """The settings that take three numbers or more."""
        taken = [(key, level) for grid in self.grids for key, levels in grid.items() for level in levels]
        taken += [pair for changes in self.varied.values() if not self.sections for pair in changes.items()]
        counts = Counter(
            key for key, _ in dict.fromkeys(pair for pair in taken if type(pair[1]) in (int, float))
        )
        return [key for key, count in counts.items() if count >= 3]

    def configured(self, budget: str | None, changes: Mapping[str, Any]) -> Ablation:
        """With a named budget and changes to the base. Setting a crossed factor fixes its level."""

        def sized(config: RunConfig, keys: Collection[str]) -> RunConfig:
            return (config.with_budget(budget) if budget else config).changed(
                {key: changes[key] for key in keys}
            )

        whole = {name: variant for name, variant in self.variants.items() if isinstance(variant, RunConfig)}
        taken = {name: changes.keys() & preset.flat().keys() for name, preset in whole.items()}
        elsewhere = set().union(*taken.values()) - self.base.flat().keys()
        base = sized(self.base, [key for key in changes if key not in elsewhere])
        variants = {**self.variants} | {name: sized(preset, taken[name]) for name, preset in whole.items()}
        grids = [
            {key: [changes[key]] if key in changes else grid[key] for key in grid} for grid in self.grids
        ]
        return replace(self, base=base, variants=variants, across=grids, changes=changes)

    def expand(self, seeds: int) -> list[Run]:
        """The references, then the trials seed by seed, so that an interrupted study has whole seeds."""
        self._check(seeds)
        groups = [group for grid in self.grids for group in self._groups(grid)]
        groups = list({tuple(group.items()): group for group in groups}.values())
        trials = [
            self._run(variant, factors, {**factors, **changes, "seed": self.base.seed + seed})
            for seed in range(seeds)
            for factors in groups
            for variant, changes in self.varied.items()
        ]
        for run in trials:
            self.require_training(run.config)
        return [*self._references(trials[: len(trials) // seeds]), *trials]

    def _run(self, variant: str, factors: dict[str, Any], changes: Mapping[str, Any]) -> Run:
        stage = changes.get("init")
        if isinstance(stage, PathLike):
            changes = {**changes, "init": os.fspath(stage)}
        if isinstance(stage, Stage):
            own = {key: value for key, value in changes.items() if key.split(".")[0] == "method"}
            stage, changes = replace(stage, changes={**own, **stage.changes}), {**changes, "init": None}
        config = self.base.changed(changes)
        if not (stage or config.init) and (first := config.method.first_stage):
            parts = {
                "method": config.method,
                "data": DataConfig(),
                "loss": LossConfig(),
                "optimizer": config.optimizer,
            }
            stage = Stage("simulated", changes=parts | first)
        sections = {"supervision": config.supervision, "inputs": config.scored_method.inputs, None: ""}
        return Run(
            variant,
            factors,
            config,
            section=sections[self.sections],
            stage=stage if isinstance(stage, Stage) else None,
        )

    def _groups(self, grid: Grid) -> list[dict[str, Any]]:
        # Levels as the config holds them, so that 0 and 0.0 get one label and one column type.
        levels = [[self.base.changed({key: level}).flat()[key] for level in grid[key]] for key in grid]
        return [dict(zip(grid, group, strict=True)) for group in itertools.product(*levels)]

    def _references(self, first_seed: list[Run]) -> Iterator[Run]:
        """What a trained model must beat on the same input: itself untrained, its fill, and IP-Basic."""
        methods: dict[str, MethodConfig] = {}
        inputs: list[dict[str, Any]] = []
        bases = {run.section: run.variant for run in reversed(first_seed)}
        bases |= {run.section: run.variant for run in first_seed if run.variant == self.compared_with}
        for run in first_seed:
            methods |= run.config.method.baselines
            shown = run.variant == bases[run.section]
            name = "before fine-tuning" if run.stage or run.config.init else "untrained"
            name = f"{name} {run.variant}" if self.sections or not shown else name
            config = run.config.untrained()
            yield replace(run, variant=name, config=config, reference=True, start_of=run.variant, shown=shown)
            thinning = {key: level for key, level in run.factors.items() if key in _THINNING}
            if thinning not in inputs:
                inputs.append(thinning)
        methods |= {name: presets.named(name).method for name in self.references if isinstance(name, str)}
        shared = {key: self.base.flat()[key] for key in _THINNING}
        for thinning, (name, method) in itertools.product(inputs, methods.items()):
            config = RunConfig(method=method, budget=self.base.budget).changed(shared | thinning)
            yield Run(name, thinning, config.untrained(), reference=True)
        for thinning, row in itertools.product(inputs, self.references):
            config = presets.named("nearest").changed({"budget": self.base.budget} | shared | thinning)
            # Files cannot answer a thinner input.
            if not (isinstance(row, str) or (isinstance(row, Predictions) and config.evaluation.thins)):
                yield Run(row.name, thinning, config.untrained(), reference=True, outside=row)

    def _check(self, seeds: int) -> None:
        varied = {key for changes in self.varied.values() for key in changes}
        if both := sorted(varied & self.crossed):
            raise UsageError(f"A variant sets {both[0]}, which the study also crosses. Keep one of the two.")
        groups = sum(math.prod(map(len, grid.values())) for grid in self.grids)
        self.check(varied | self.crossed, seeds * len(self.varied) * groups)
        if self.compared_with not in self.varied:
            raise unknown("variant", self.compared_with, self.varied)
        if learned := [
            row for row in self.references if isinstance(row, str) and presets.named(row).method.learned
        ]:
            raise UsageError(
                f"{learned[0]} must be trained. Make it a variant, or give a checkpoint of it as Frozen."
            )
        names = Counter(row if isinstance(row, str) else row.name for row in self.references)
        if twice := [name for name in names if names[name] > 1]:
            raise UsageError(f"Two references are named '{twice[0]}'. Give each a name of its own.")
