"""The trials under one results folder, as a study finds them: which are done, and with what code."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dcae_core.config import RunConfig
from dcae_core.effective import effective
from dcae_core.errors import UsageError
from dcae_core.hardware import Precision
from dcae_platform import identity
from dcae_platform.console import say
from dcae_platform.data.label import DataLabel
from dcae_platform.records.base import Record
from dcae_platform.records.provenance import CodeRecord
from dcae_platform.records.trial import Outcome, TrialFolder, TrialResult, sha256_of
from dcae_platform.run.starts import Starts
from dcae_platform.worker.own_metrics import OwnMetric
from dcae_storage import atomic
from dcae_storage.bucket import Location, children, size_of
from dcae_storage.errors import first_few
from dcae_storage.layouts import Layout
from dcae_storage.work import threaded


@dataclass(frozen=True)
class Options:
    accept_old_code: bool = False
    dry_run: bool = False  # Then nothing is written, and no cluster is asked.


@dataclass(frozen=True)
class Trial:
    id: str
    config: RunConfig
    model: Trial | None = None  # The trial whose model it scores, if it trains none itself
    old_code: bool = False  # Whether its model is from other code, which the user has accepted


class Acceptance(Record):
    """Stored under the id that a trial has with today's code."""

    trial_id: str

    @staticmethod
    def folder(out: Location) -> Location:
        return out / "manifests" / "accepted"


class TrialStore:
    def __init__(
        self,
        out: Location,
        data: DataLabel,
        layout: type[Layout],
        largest_crop: tuple[int, int] | None,
        precision: Precision,
        options: Options,
        metrics: Sequence[OwnMetric] = (),
    ) -> None:
        """`precision` is what `auto` stands for."""
        self.out, self.precision, self.options = out, precision, options
        self.metrics, self.starts = tuple(metrics), Starts(out)
        self._digests = {metric.name: metric.digest for metric in metrics}
        self._data, self._layout, self._largest_crop = data, layout, largest_crop
        self._trials: dict[str, Trial] = {}  # By the id that today's code gives
        self._configs: dict[str, RunConfig] = {}
        self._results: dict[str, TrialResult] = {}
        self._passed_over: dict[str, tuple[RunConfig, TrialResult]] = {}  # The like of a trial that is to run

    def settled(self, config: RunConfig) -> RunConfig:
        """As it is stored and hashed: with no idle setting, and no `auto`."""
        config = effective(config, self._largest_crop if config.trains else None)
        config = config.model_copy(update={"init": self.starts.name(config.init)}) if config.init else config
        return (
            config.changed({"precision": self.precision})
            if config.trains and config.precision == "auto"
            else config
        )

    def identify(self, config: RunConfig) -> Trial:
        config = self.settled(config)
        model = self.identify(config.training()) if config.borrows_model else None
        code = identity.code(self._layout, config.method.name).digest
        poses = [self._data.poses] if config.needs_poses and self._data.poses else []
        own_id = identity.key_of(config.flat(), self._data, code, model and model.id, *poses)
        if own_id not in self._trials:
            self._configs[own_id] = config
            old_id = (
                self._accepted(own_id, config) if config.trains_here and not self.finished(own_id) else None
            )
            self._trials[own_id] = Trial(
                old_id or own_id, config, model, bool(old_id or (model and model.old_code))
            )
        return self._trials[own_id]

    def peek(self, config: RunConfig) -> Trial:
        """The same, for a trial that may not be run, so that `notices` leaves it out."""
        before = self._passed_over
        self._passed_over = {}
        try:
            return self.identify(config)
        finally:
            self._passed_over = before

    def result(self, trial_id: str) -> TrialResult | None:
        """None while there is a job to run for it."""
        result = self.finished(trial_id)
        return None if result is None or result.lacks(self._digests) else result

    def finished(self, trial_id: str) -> TrialResult | None:
        """How it ended under this command, or else its final result from before, if its model is whole."""
        if trial_id not in self._results:
            folder = TrialFolder.of(self.out, trial_id)
            if (result := folder.result()) is None or result.state == "failed":
                return None
            trained = (
                result.state == "complete"
                and trial_id in self._configs
                and self._configs[trial_id].trains_here
            )
            if trained and not (folder.model_is_whole(result) or self._restored(folder, result)):
                return None
            self._results.setdefault(trial_id, result)
        return self._results[trial_id]

    def record(self, trial_id: str, outcome: Outcome) -> None:
        if isinstance(outcome, TrialResult):
            self._results[trial_id] = outcome

    def has_settings_of(self, result: TrialResult, config: RunConfig) -> bool:
        return self._settings(result) == _on_any_hardware(config) and result.precision in (
            None,
            config.precision,
        )

    def pass_over(self, trial_id: str, config: RunConfig, result: TrialResult) -> None:
        self._passed_over[trial_id] = config, result

    def notices(self) -> list[str]:
        """Why trials that seem done are to run again."""
        other_code, precisions = Counter[str](), Counter[str]()
        for config, result in self._passed_over.values():
            if result.precision in (None, config.precision):
                other_code[self._change(config, result)] += 1
            else:
                precisions[f"{result.precision}"] += 1
        return [
            f"{_finished(count)} these settings and data, but other code: {change}. They stay in {self.out}, "
            "and are trained again. If the change cannot affect them, --accept-old-code uses them instead."
            for change, count in other_code.items()
        ] + [
            f"{_finished(count)} these settings and data, but the precision {name}. To use them, add --set "
            f"precision={name}."
            for name, count in precisions.items()
        ]

    def _accepted(self, own_id: str, config: RunConfig) -> str | None:
        """The id of a finished trial from other code that is to stand for this one."""
        path = Acceptance.folder(self.out) / f"{own_id}.json"
        earlier = Acceptance.read_if_whole(path) if path in self._acceptances else None
        if earlier and self._is_usable(earlier.trial_id, config):
            return earlier.trial_id
        alike = [
            (trial_id, result)
            for trial_id, result in self._by_settings.get(_on_any_hardware(config), [])
            if trial_id != own_id and self._had_same_inputs(trial_id, result, config)
        ]
        # The best match comes last: that of the same precision, and then the newest.
        alike.sort(key=lambda pair: (pair[1].precision == config.precision, pair[1].started))
        if not alike:
            return None
        old_id, result = alike[-1]
        if (
            self.options.accept_old_code
            and result.precision == config.precision
            and self._is_usable(old_id, config)
        ):
            if not self.options.dry_run:
                Acceptance(trial_id=old_id).write(path)
            return old_id
        if not self.options.accept_old_code or result.precision != config.precision:
            self.pass_over(own_id, config, result)
        return None

    def _is_usable(self, trial_id: str, config: RunConfig) -> bool:
        self._configs[trial_id] = config
        return self.finished(trial_id) is not None

    def _had_same_inputs(self, trial_id: str, result: TrialResult, config: RunConfig) -> bool:
        data, weights = TrialFolder.of(self.out, trial_id).data_of(result), config.method.imagenet_weights
        if weights and result.provenance and result.provenance.pretrained != identity.weights_digest(weights):
            return False
        if config.needs_poses and data and data.poses != self._data.poses:
            return False
        if data and data.selects and data.train_frames != self._data.train_frames:
            return False  # Other frames were held out.
        return bool(data and (data.digest, data.split) == (self._data.digest, self._data.split))

    @cached_property
    def _acceptances(self) -> set[Location]:
        return set(children(Acceptance.folder(self.out)))

    @cached_property
    def _by_settings(self) -> dict[str, list[tuple[str, TrialResult]]]:
        """Every final result in the folder, less its scores. It is read only once a trial is found to run."""

        def read(path: Location) -> TrialResult | None:
            result = TrialFolder(path).result() if path.is_dir() else None
            return result and result.model_copy(update={"curve": [], "frame_scores": []})

        found, paths = defaultdict(list), children(self.out / "trials")
        for path, result in zip(paths, threaded(read, paths), strict=True):
            if result and result.state != "failed" and (settings := self._settings(result)):
                found[settings].append((path.name, result))
        return found

    def _settings(self, result: TrialResult) -> str | None:
        try:
            return _on_any_hardware(self.settled(RunConfig.parsed(json.loads(result.config))))
        except UsageError:  # Such as a method that this study does not load
            return None

    def _change(self, config: RunConfig, old: TrialResult) -> str:
        record = old.provenance and CodeRecord.read_if_whole(CodeRecord.path(self.out, old.provenance.code))
        if not record:
            return "the release that trained them left no record of it"
        ours, theirs = identity.code(self._layout, config.method.name).parts, record.parts
        edited = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
        # Code that is new or gone follows from an edit, which tells more.
        return f"{first_few(edited or sorted(ours.keys() ^ theirs.keys()) or ['an import'], 5)} changed"

    def _restored(self, folder: TrialFolder, result: TrialResult) -> bool:
        copy = whole_copy(self.out, result)
        if copy and not self.options.dry_run:
            atomic.copy(copy, folder.model)
            say(f"{folder.model} was missing or damaged, and is restored from {copy}.")
        return copy is not None


def whole_copy(out: Location, result: TrialResult) -> Location | None:
    """Of a trial's model: the one that `dcae train` left, or MLflow's."""
    name = TrialFolder(out).model.name
    copies = [out / name, *(out.glob(f"mlartifacts/*/artifacts/{name}") if isinstance(out, Path) else [])]
    sized = (copy for copy in copies if size_of(copy) == result.model_bytes)
    return next((copy for copy in sized if sha256_of(copy) == result.model_sha256), None)


def _on_any_hardware(config: RunConfig) -> str:
    return json.dumps(config.flat() | {"precision": None, "cuda_graphs": None}, sort_keys=True)


def _finished(count: int) -> str:
    return "1 finished trial has" if count == 1 else f"{count:,} finished trials have"
