"""From trials to jobs, with all that workers need put under the results folder."""

import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.util import decode_source

from dcae_core import imagenet
from dcae_core.config import RunConfig
from dcae_platform import identity, plugins
from dcae_platform.console import PROGRESS
from dcae_platform.data.dataset import StoredData
from dcae_platform.records.provenance import CodeRecord, Provenance
from dcae_platform.run import starts
from dcae_platform.run.preparation import Prepared
from dcae_platform.run.trial_store import Trial
from dcae_platform.versions import commit, versions
from dcae_platform.worker.job import Job
from dcae_storage import atomic
from dcae_storage.bucket import Location
from dcae_storage.layouts import walk
from dcae_storage.locations import cache_folder
from dcae_storage.manifest import Manifest

_STARTED = datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class JobMaker:
    study: Prepared
    data: StoredData
    cache: bool
    _provenances: dict[tuple[str, str | None], Provenance] = field(default_factory=dict)

    @classmethod
    def for_runs(
        cls, study: Prepared, configs: Collection[RunConfig], *, cache: bool, other_nodes: bool = False
    ) -> JobMaker:
        """Write under --out what workers need in order to find the frames."""
        data, folder = study.data, study.out / "manifests"
        if other_nodes:
            stand_in = data.stand_in and _shared_scenes(data.stand_in, folder)
            data = replace(data, manifest=_shared_scenes(data.manifest, folder), stand_in=stand_in)
        return cls(study, data.stored(folder), cache and _worth_caching(study, configs))

    def store_poses(self, configs: Collection[RunConfig]) -> None:
        data = replace(self.study.data, shared_folder=self.study.out / "manifests")
        for config in {
            (c.data.target == "truth", c.data.merges): c for c in configs if c.trains_here and c.needs_motion
        }.values():
            frames = data.posed(config)
            if _worth_caching(self.study, configs):
                frames.store(PROGRESS)
            else:
                frames.probe()

    def job(self, trial: Trial, until: int | None = None) -> Job:
        method, init, store = trial.config.method, trial.config.init, self.study.store
        return Job(
            config_json=trial.config.model_dump_json(),
            plugin=plugins.of_method(method.name),
            layout=self.study.data.layout.name,
            layout_plugin=plugins.of_layout(self.study.data.layout),
            folder=self.study.folder(trial.id),
            data=self.data,
            provenance=self._provenance(method.name, method.imagenet_weights),
            build_cache=self.cache,
            model=self.study.folder(trial.model.id) if trial.model else None,
            until=until,
            init=store.starts.place(init) if init else None,
            stage=starts.trial_of(init, store.out) if init else None,
            metrics=store.metrics,
            watched=self.study.plan.objective.name if self.study.plan.search else None,
            pretrained=self._shared(method.imagenet_weights) if method.imagenet_weights else None,
        )

    def _provenance(self, method: str, weights: str | None) -> Provenance:
        if (method, weights) not in self._provenances:
            code, plugin, manifest = (
                identity.code(self.study.data.layout, method),
                plugins.of_method(method),
                self.study.data.manifest,
            )
            files = [
                file
                for each in (plugin, plugins.of_layout(self.study.data.layout))
                if each
                for file in each.files
            ]
            CodeRecord(parts=code.parts).write(CodeRecord.path(self.study.out, code.digest))
            self._provenances[method, weights] = Provenance(
                code=code.digest,
                commit=commit(),
                versions=versions(),
                command=shlex.join(sys.orig_argv).encode(errors="replace").decode(),
                started=_STARTED,
                data=self.study.plan.data,
                data_path=None if _is_built_in(manifest) else str(manifest.root),
                pretrained=weights and identity.weights_digest(weights),
                plugin={name: decode_source(source) for name, source in files},
            )
        return self._provenances[method, weights]

    def _shared(self, weights: str) -> Location:
        source = imagenet.locate(weights)
        copy = self.study.out / "pretrained" / f"{identity.weights_digest(weights)}{source.suffix}"
        if not copy.exists():
            atomic.copy(source, copy)
        return copy


def _worth_caching(study: Prepared, configs: Collection[RunConfig]) -> bool:
    """Whether the runs would earn back a pass over every frame, as a short study on much data does not."""
    reads = sum(c.budget.steps * c.budget.batch_size for c in configs if not c.borrows_model)
    return reads > study.plan.data.train_frames


def _is_built_in(manifest: Manifest) -> bool:
    return manifest.synthetic and manifest.root.parent == cache_folder()


def _shared_scenes(manifest: Manifest, folder: Location) -> Manifest:
    """The built-in scenes lie in the driver's own cache, so other nodes get a copy."""
    if not _is_built_in(manifest):
        return manifest
    root = folder / manifest.digest
    for name in walk(manifest.root):
        if not (root / name).exists():
            atomic.copy(manifest.root / name, root / name)
    return replace(manifest, root=root)
