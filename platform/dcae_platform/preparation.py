"""From a study to its plan and its jobs, with every check that needs no compute."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dcae_core import imagenet
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.trainer import initial_method
from dcae_platform import identity, plugins
from dcae_platform.console import PROGRESS
from dcae_platform.data import Data, StoredData, reading
from dcae_platform.job import Job
from dcae_platform.motion import Posed
from dcae_platform.placement import Request
from dcae_platform.plan import Cell, Plan
from dcae_platform.study import Ablation, Study
from dcae_platform.trial import TrialFolder
from dcae_storage.atomic import atomic_path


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


def check_runs(configs: Collection[RunConfig], data: Data, request: Request) -> list[str]:
    """Refuse what could not run, and return what the reader of a table should know of the training data."""
    for config in {c.method: c for c in configs if c.method.imagenet_weights}.values():
        initial_method(config, torch.device("cpu"))  # The weights must fit.
    distinct = {(reading(c), c.evaluation.scan_lines): c for c in configs}.values()
    for config in distinct:
        if config.trains and config.budget.batch_size % request.workers:
            raise UsageError(
                f"A batch of {config.budget.batch_size} cannot be split evenly among {request.workers} "
                "workers. Change --workers, or --set budget.batch_size to a multiple of it."
            )
        data.require(config)
    return list(dict.fromkeys(filter(None, map(data.left_out, distinct))))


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
            section=run.section,
            supervision=run.config.supervision,
            inputs=run.config.scored_method.inputs,
        )
        for run in runs
    ]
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
        remarks=check_runs(configs.values(), data, request),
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
        repays = reads > study.plan.data.train_frames
        cache, data = cache and repays, replace(study.data, shared_folder=study.out / "manifests")
        for config in {reading(c): c for c in configs}.values():
            data.validation(config, build_cache=cache, progress=PROGRESS)
            if config.trains_here:
                frames = data.training(config, build_cache=cache, progress=PROGRESS)
                if isinstance(frames, Posed) and repays:
                    frames.store(PROGRESS)
        return cls(study, data.stored(study.out / "manifests"), cache)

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
            pretrained=self._shared(name) if (name := config.method.imagenet_weights) else None,
        )

    def _shared(self, weights: str) -> Path:
        source = imagenet.locate(weights)
        copy = self.study.out / "pretrained" / f"{identity.weights_digest(weights)}{source.suffix}"
        if not copy.exists():
            with atomic_path(copy) as scratch:
                shutil.copyfile(source, scratch)
        return copy
