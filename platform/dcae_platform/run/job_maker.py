"""From trials to jobs, with all that workers need put under the results folder."""

import itertools
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.util import decode_source

from dcae_core import imagenet
from dcae_core.config import RunConfig
from dcae_core.data.merging import frames_to_use
from dcae_platform import identity, plugins
from dcae_platform.data.dataset import StoredData
from dcae_platform.records.provenance import CodeRecord, Provenance
from dcae_platform.run import starts
from dcae_platform.run.preparation import Prepared
from dcae_platform.run.trial_store import Trial
from dcae_platform.versions import commit, versions
from dcae_platform.worker.job import Job
from dcae_storage import atomic
from dcae_storage.bucket import Location
from dcae_storage.cache import FEW_FRAMES, Caching
from dcae_storage.layouts import walk
from dcae_storage.locations import cache_folder
from dcae_storage.manifest import Manifest

_PASSES = 4
_STARTED = datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class JobMaker:
    study: Prepared
    data: StoredData
    cache: Caching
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
        return cls(study, data.stored(folder), cache and caching_for(study, configs))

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


def caching_for(study: Prepared, configs: Collection[RunConfig]) -> Caching:
    """A pass over every frame delays the start, so the runs must earn it back several times."""
    total, trained = study.plan.data.train_frames, [config for config in configs if config.trains_here]
    reads = [config.budget.steps * config.budget.batch_size for config in trained]
    everywhere = [len(frames_to_use(config, total)) == total for config in trained]
    if sum(itertools.compress(reads, everywhere)) > _PASSES * total:
        return "whole"
    rereads = len(trained) > len({config.seed for config in trained}) or not all(everywhere)
    return sum(reads) > (min(total, FEW_FRAMES) if rereads else total)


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
