"""From a study to its plan and its jobs, with every check that needs no compute."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import cast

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
from dcae_storage import atomic
from dcae_storage.bucket import Location
from dcae_storage.layouts import walk
from dcae_storage.locations import cache_folder
from dcae_storage.manifest import Manifest


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    configs: dict[str, RunConfig]  # By trial id: of the cells, and of any model that they only score
    data: Data
    out: Location
    request: Request

    def folder(self, trial_id: str) -> TrialFolder:
        return TrialFolder.of(self.out, trial_id)

    def pending(self) -> dict[str, RunConfig]:
        return {key: config for key, config in self.configs.items() if not self.folder(key).is_done()}


def open_data(study: Study, path: Location | str | None) -> Data:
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
    study: Ablation,
    budget_name: str,
    seeds: int,
    data: Data | Location | str | None,
    out: Location,
    request: Request,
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
        small=study.small,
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
    def for_runs(
        cls, study: Prepared, configs: Collection[RunConfig], *, cache: bool, other_nodes: bool = False
    ) -> "JobMaker":
        """Write under --out what workers need in order to find the frames."""
        data, folder = study.data, study.out / "manifests"
        if other_nodes:
            stand_in = data.stand_in and _shared_scenes(data.stand_in, folder)
            data = replace(data, manifest=_shared_scenes(data.manifest, folder), stand_in=stand_in)
        return cls(study, data.stored(folder), cache and _repays(study, configs))

    def store_poses(self, configs: Collection[RunConfig]) -> None:
        data = replace(self.study.data, shared_folder=self.study.out / "manifests")
        for config in {reading(c): c for c in configs if c.trains_here and c.needs_poses}.values():
            frames = cast(Posed, data.training(config, build_cache=False))
            if _repays(self.study, configs):
                frames.store(PROGRESS)
            else:
                frames.probe()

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

    def _shared(self, weights: str) -> Location:
        source = imagenet.locate(weights)
        copy = self.study.out / "pretrained" / f"{identity.weights_digest(weights)}{source.suffix}"
        if not copy.exists():
            atomic.copy(source, copy)
        return copy


def _repays(study: Prepared, configs: Collection[RunConfig]) -> bool:
    """Whether the runs would earn back a pass over every frame, as a short study on much data does not."""
    reads = sum(c.budget.steps * c.budget.batch_size for c in configs if not c.borrows_model)
    return reads > study.plan.data.train_frames


def _shared_scenes(manifest: Manifest, folder: Location) -> Manifest:
    """The built-in scenes lie in the driver's own cache, so other nodes get a copy."""
    if not (manifest.synthetic and manifest.root.parent == cache_folder()):
        return manifest
    root = folder / manifest.digest
    for name in walk(manifest.root):
        if not (root / name).exists():
            atomic.copy(manifest.root / name, root / name)
    return replace(manifest, root=root)
