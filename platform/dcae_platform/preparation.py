"""From a study to its plan and its jobs, with every check that needs no compute."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_platform import identity, plugins
from dcae_platform.console import PROGRESS
from dcae_platform.data import Data, StoredData
from dcae_platform.job import Job
from dcae_platform.placement import Request
from dcae_platform.plan import Cell, Plan
from dcae_platform.study import Ablation, Study
from dcae_platform.trial import TrialFolder


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    configs: dict[str, RunConfig]  # By trial id: of the cells, and of any model that they only score
    data: Data
    out: Path
    request: Request

    def folder(self, trial_id: str) -> TrialFolder:
        return TrialFolder.of(self.out, trial_id)

    def pending(self) -> dict[str, RunConfig]:
        return {key: config for key, config in self.configs.items() if not self.folder(key).is_done()}


def open_data(study: Study, path: Path | None) -> Data:
    return (Data.open_rooms if study.scenes == "rooms" else Data.open)(path, PROGRESS)


def check_runs(configs: Iterable[RunConfig], data: Data, request: Request) -> None:
    for config in {(c.trains, c.images, c.evaluation.scan_lines): c for c in configs}.values():
        if config.trains and config.budget.batch_size % request.workers:
            raise UsageError(
                f"A batch of {config.budget.batch_size} cannot be split evenly among {request.workers} "
                "workers. Change --workers, or --set budget.batch_size to a multiple of it."
            )
        data.require(config)


def prepare(
    study: Ablation, budget_name: str, seeds: int, data: Data | Path | None, out: Path, request: Request
) -> Prepared:
    runs = study.expand(seeds)
    data = data if isinstance(data, Data) else open_data(study, data)
    label, configs = data.label(study.base), dict[str, RunConfig]()

    def enrol(config: RunConfig) -> str:
        trial_id = identity.trial_id(config, label)
        configs[trial_id] = config
        return trial_id

    cells = [
        Cell(
            model_id=enrol(run.config.training()) if run.config.borrows_model else None,
            trial_id=enrol(run.config),
            variant=run.variant,
            factors=run.factors,
            seed=run.config.seed,
            steps=run.config.budget.steps,
            reference=run.reference,
        )
        for run in runs
    ]
    check_runs(configs.values(), data, request)
    plan = Plan(
        name=study.name,
        question=study.question.strip(),
        key=identity.study_key(study.base, study.crossed - {"method.name"}, label),
        baseline=study.compared_with,
        budget=f"{budget_name}: {study.base.budget}",
        data=label,
        published=study.published,
        cells=cells,
        changes=dict(study.changes),
        axes=study.axes,
    )
    return Prepared(plan, configs, data, out, request)


@dataclass(frozen=True)
class JobMaker:
    study: Prepared
    data: StoredData
    cache: bool

    @classmethod
    def for_runs(cls, study: Prepared, configs: Collection[RunConfig], *, cache: bool) -> "JobMaker":
        """Put in place the frames that such runs read."""
        # Packing decodes every frame once, which a short study on a large data set would never earn back.
        reads = sum(c.budget.steps * c.budget.batch_size for c in configs if not c.borrows_model)
        cache = cache and reads > study.plan.data.train_frames
        for config in {(c.trains and not c.borrows_model, c.images): c for c in configs}.values():
            study.data.validation(config, build_cache=cache, progress=PROGRESS)
            if config.trains and not config.borrows_model:
                study.data.training(config, build_cache=cache, progress=PROGRESS)
        return cls(study, study.data.stored(study.out / "manifests"), cache)

    def job(self, config: RunConfig, until: int | None = None) -> Job:
        def folder(config: RunConfig) -> TrialFolder:
            return self.study.folder(identity.trial_id(config, self.study.plan.data))

        return Job(
            config_json=config.model_dump_json(),
            plugin=plugins.of(config.method.name),
            folder=folder(config),
            data=self.data,
            code_digest=identity.code_digest(),
            build_cache=self.cache,
            model=folder(config.training()) if config.borrows_model else None,
            until=until,
        )
