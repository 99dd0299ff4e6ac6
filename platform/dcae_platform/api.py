"""Running a study with the user's flags, which the command line and `Study.run` share."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from dcae_core.errors import UsageError, unknown
from dcae_platform import plugins
from dcae_platform.console import say
from dcae_platform.data.label import ScoreOn
from dcae_platform.design import seed_range
from dcae_platform.placement import Request
from dcae_platform.results.output import resolve_out
from dcae_platform.results.table import StudyResults
from dcae_platform.run.preparation import Prepared, prepare
from dcae_platform.run.rounds import resumed
from dcae_platform.run.runner import run_study
from dcae_platform.run.trial_store import Options
from dcae_platform.search import Search
from dcae_platform.search.runner import PreparedSearch, prepare_search, run_search
from dcae_platform.study import Ablation, Study
from dcae_storage.bucket import Location

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Flags:
    """As on the command line, where `changes` is --set and `variants` is --variant."""

    budget: str | None = None
    seeds: int | None = None
    max_seeds: int | None = None
    margin: float | None = None
    score_on: ScoreOn | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    trials: int | None = None
    latency: bool = False
    baseline: str | None = None
    variants: Sequence[str] = ()
    small: bool = False
    workers: int = 1
    gpus: float | None = None
    cpus: int | None = None
    parallel: int | None = None
    wait: bool = False
    cache: bool = True
    accept_old_code: bool = False


@dataclass(frozen=True)
class Finished:
    """A study that has run. In a notebook it shows as its report."""

    results: StudyResults
    rerun: StudyResults | None = None  # A search's winner against the default

    @property
    def report(self) -> Location:
        return self.results.folder / "report.html"

    @property
    def trials(self) -> pd.DataFrame:
        from dcae_platform.dataframes import load_trials

        return load_trials(str(self.results.out), self.results.plan.name)

    @property
    def summary(self) -> pd.DataFrame:
        """For a search, that of the rerun, whose verdict is the one to report."""
        from dcae_platform.dataframes import load_summary

        return load_summary(str(self.results.out), (self.rerun or self.results).plan.name)

    def __repr__(self) -> str:
        return f"{self.results.plan.title} Report: {self.report}"

    def _repr_html_(self) -> str:
        page = html.escape(self.report.read_bytes().decode())
        return f'<iframe srcdoc="{page}" sandbox style="width: 100%; height: 50em; border: 0"></iframe>'


def run_from_python(
    study: Study, data: str | PathLike[str] | None, out: str | PathLike[str] | None, flags: Mapping[str, Any]
) -> Finished:
    if plugins.loading.get():
        raise UsageError('Workers run your file too. Put run() under if __name__ == "__main__".')
    for name in flags.keys() - (known := {each.name for each in fields(Flags)}):
        raise unknown("flag", name, known)
    given = Flags(**flags)
    data = os.environ.get("DCAE_DATA") if data is None else os.fspath(data)
    return execute(plan_study(study, data, None if out is None else os.fspath(out), given), given)


def default_budget(data: object) -> str:
    return "quick" if data else "demo"


def plan_study(
    study: Study, data: str | None, out: str | None, flags: Flags, *, dry_run: bool = False
) -> Prepared | PreparedSearch:
    budget = flags.budget or default_budget(data)
    request = Request(flags.workers, flags.cpus, flags.gpus, flags.parallel, flags.wait)
    where = (data, resolve_out(out), request, Options(flags.accept_old_code, dry_run))
    seeds, most_seeds = seed_range(budget, flags.seeds, flags.max_seeds)
    study = study if flags.margin is None else replace(study, margin=flags.margin)
    study = replace(study, score_on=flags.score_on or study.score_on)
    if isinstance(study, Search) and not (flags.baseline or flags.variants or flags.small):
        search = study.configured(budget, flags.changes)
        return prepare_search(
            search, budget, flags.trials or 20, seeds, flags.latency, *where, most_seeds=most_seeds
        )
    if not isinstance(study, Ablation) or flags.trials or flags.latency:
        raise UsageError(
            "--trials and --latency are for a search; --baseline, --variant and --small for an ablation."
        )
    study = (study.with_small_networks() if flags.small else study).configured(budget, flags.changes)
    if flags.baseline:
        study = replace(study, baseline=study.variant_named(flags.baseline))
    only = [study.variant_named(name) for name in flags.variants]
    for key in flags.changes:
        if keeping := [
            name
            for name, variant in (study.only(only) if only else study).variants.items()
            if isinstance(variant, Mapping) and {key, key.split(".")[0]} & set(variant)
        ]:
            say(f"--set {key} leaves out the variants that set it themselves: {', '.join(keeping)}.")
    return resumed(prepare(study, budget, seeds, *where, only, most_seeds=most_seeds))


def execute(prepared: Prepared | PreparedSearch, flags: Flags) -> Finished:
    if isinstance(prepared, PreparedSearch):
        say(prepared.selection.plan.title)
        return Finished(*run_search(prepared, cache=flags.cache))
    say(prepared.plan.title)
    return Finished(run_study(prepared, cache=flags.cache))
