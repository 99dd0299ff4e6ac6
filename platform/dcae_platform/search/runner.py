"""Running a search: select on held-out frames, then rerun the winner against the default."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dcae_core.effective import effective
from dcae_platform import identity
from dcae_platform.console import PROGRESS, say
from dcae_platform.data.dataset import Data, reading
from dcae_platform.placement import Request
from dcae_platform.plan import Plan, SearchOutcome
from dcae_platform.results.study_folder import FRONT_FOLDER, WINNER_FILE
from dcae_platform.results.table import StudyResults
from dcae_platform.run import preflight
from dcae_platform.run.conditions import Asked, conditions
from dcae_platform.run.config_file import write_config
from dcae_platform.run.job_maker import JobMaker
from dcae_platform.run.monitor import Monitor
from dcae_platform.run.preparation import Prepared, check_runs, check_starts, open_data, open_store, prepare
from dcae_platform.run.rounds import resumed
from dcae_platform.run.runner import Schedule, run_study
from dcae_platform.run.trial_store import Options, Trial
from dcae_platform.search.space import Search
from dcae_platform.study import Ablation
from dcae_platform.worker.job import JobSource
from dcae_platform.worker.own_metrics import OwnMetric
from dcae_storage.bucket import Location, children

if TYPE_CHECKING:
    from dcae_platform.search.driver import Driver


@dataclass(frozen=True)
class PreparedSearch:
    search: Search
    selection: Prepared  # Its plan starts empty.
    data: Data  # What the rerun trains and is scored on
    samples: list[Trial]  # Drawn at random, to check and to time
    trials: int
    seeds: int
    most_seeds: int
    accepted: list[dict[str, Any]]  # The parameters of the trials that it takes over from other code

    def rerun(self, winner: dict[str, Any], winner_id: str | None = None) -> Prepared:
        """On seeds that the search has not used, and with all the training frames."""
        search, selection = self.search, self.selection
        precision = selection.precision.value if search.base.precision == "auto" else search.base.precision
        study = Ablation(
            selection.plan.rerun_name,
            search.base.changed({"seed": search.base.seed + 1, "precision": precision}),
            {"default": {}, "winner": winner},
            changes=search.changes,
            scenes=search.scenes,
            metrics=search.metrics,
            objective=search.objective,
            maximise=search.maximise,
            margin=search.margin,
            question=f"On fresh seeds and frames, is the winner of {search.name} better than the default?",
        )
        budget_name = selection.plan.budget.partition(":")[0]
        return prepare(
            study,
            budget_name,
            self.seeds,
            self.data,
            selection.out,
            selection.request,
            selection.store.options,
            most_seeds=self.most_seeds,
            winner_of=winner_id,
        )


def prepare_search(
    search: Search,
    budget_name: str,
    trials: int,
    seeds: int,
    latency: bool,
    data_path: Location | str | None,
    out: Location,
    request: Request,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    *,
    most_seeds: int = 0,
) -> PreparedSearch:
    samples = search.samples(trials)
    data = open_data(replace(search, score_on="auto"), data_path)
    check_runs([effective(config) for config in (search.base, *samples)], data, request)
    held_out = data.for_selection(search.score_on, PROGRESS)
    remarks, label = check_runs(list(map(effective, samples)), held_out, request), held_out.label(search.base)
    settings = search.base.flat() | {
        "space": repr(search.space),
        "latency": latency,
        "objective": _logic(search),
    }
    store, precision, key = open_store(search, settings, held_out, out, request, options)
    remarks += check_starts(samples, held_out, store)
    asked = [Asked("", (), config, store.settled(config)) for config in samples]
    changes, idle = conditions(search.base, search.changes, asked)
    plan = Plan(
        name=search.name,
        question=search.question.strip(),
        key=key,
        code=identity.code(data.layout).digest,
        baseline="",
        budget=f"{budget_name}: {asked[0].settled.budget}",
        data=label,
        published=None,
        cells=[],
        changes=changes,
        remarks=remarks + idle,
        metrics=[metric.name for metric in store.metrics],
        objective=search.goal,
        search=SearchOutcome(latency=latency),
    )
    selection = Prepared(plan, {}, held_out, store, precision, request)
    drawn = [Trial("sample", each.settled) for each in asked]
    prepared = PreparedSearch(
        search, selection, data, drawn, trials, seeds, most_seeds, _from_old_code(search, selection)
    )
    preflight.try_methods([trial.config for trial in drawn], held_out, request.workers)
    prepared.rerun({})  # Whatever is wrong with it should show now, not after the search.
    return prepared


def _logic(search: Search) -> list[object]:
    """What its objective computes. Optuna's record of one objective is no use for another."""
    own = [
        OwnMetric.of(function).digest for function in search.metrics if function.__name__ == search.objective
    ]
    return [search.goal.model_dump(), *own]


def _from_old_code(search: Search, study: Prepared) -> list[dict[str, Any]]:
    """Find the last table's trials that differ from this search's in their code alone.

    Returns their parameters, if the user accepts them.
    """
    earlier, store, accepted = StudyResults.read_if_whole(study.out / search.name), study.store, []
    if not earlier or earlier.plan.key == study.plan.key or earlier.plan.data != study.plan.data:
        return []
    for cell in earlier.plan.cells:
        result, config = earlier.by_trial[cell.trial_id], search.config_at(cell.sampled)
        if (
            config is None
            or result.state == "failed"
            or not store.has_settings_of(result, store.settled(config))
        ):
            continue
        trial = store.identify(config)
        if trial.id == cell.trial_id and not trial.old_code:
            continue
        if not (store.options.accept_old_code or trial.old_code):
            store.pass_over(trial.id, trial.config, result)
            continue
        accepted.append(cell.sampled)
        if result.state == "pruned" and not (
            store.options.dry_run or (study.plan.search and study.plan.search.latency)
        ):
            result.write(study.plan.pruning_record(study.out, trial.id))
    return accepted


def run_search(prepared: PreparedSearch, *, cache: bool = True) -> tuple[StudyResults, StudyResults | None]:
    """The search's results, and those of the rerun if any trial completed."""
    from dcae_platform.report.files import write_reports

    best: dict[str, dict[str, Any]] = {}
    selected = run_study(prepared.selection, functools.partial(scheduled, prepared, best), cache=cache)
    if not best:
        return selected, None
    winner, changes = next(iter(best.items()))
    rerun = resumed(prepared.rerun(changes, winner))
    if len({cell.trial_id for cell in rerun.plan.trials}) == prepared.seeds:
        say(f"The winner is the default. It is scored on fresh seeds, on {rerun.plan.data}.")
    else:
        say(f"Rerunning the winner and the default on fresh seeds, on {rerun.plan.data}.")
    confirmed = run_study(rerun, cache=cache)
    write_reports(selected)  # Its page now shows the rerun.
    return selected, confirmed


@contextmanager
def scheduled(
    prepared: PreparedSearch, best: dict[str, dict[str, Any]], study: Prepared, monitor: Monitor
) -> Iterator[Schedule]:
    """`best` receives the changes of the best trials by id, the winner first."""
    from dcae_platform.search import history
    from dcae_platform.search.driver import Driver

    with history.opened(prepared.search, study.plan, study.out) as memory:
        driver = Driver(prepared.search, study, prepared.trials, monitor, memory, prepared.accepted)
        yield _SearchSchedule(prepared, driver, best)


class _SearchSchedule:
    def __init__(self, prepared: PreparedSearch, driver: Driver, best: dict[str, dict[str, Any]]) -> None:
        self._search, self._driver, self._best = prepared.search, driver, best
        self.total = self.models = driver.total
        self.done = driver.total - driver.left
        # All the samples tell what the trials can need of the data; as many as are left, what they cost.
        kinds = {reading(trial.config): trial for trial in prepared.samples}
        drawn = itertools.islice(itertools.cycle(prepared.samples), max(driver.left - len(kinds), 0))
        self.pending = [*kinds.values(), *drawn] if driver.left else []

    def all_jobs(self, maker: JobMaker) -> JobSource:
        return self._driver.using(maker.job)

    training_jobs = all_jobs

    def scoring_jobs(self, maker: JobMaker) -> None:
        return None

    def conclude(self) -> None:
        self._best.update(self._driver.finish())

    def write(self, results: StudyResults) -> None:
        _write_configs(self._search, results.plan, self._best, results.folder)


def _write_configs(search: Search, plan: Plan, best: dict[str, dict[str, Any]], folder: Location) -> None:
    for stale in (
        folder / WINNER_FILE,
        *(path for path in children(folder / FRONT_FOLDER) if path.name.startswith("trial_")),
    ):
        stale.unlink(missing_ok=True)
    if best:
        write_config(search.base.changed(next(iter(best.values()))), folder / WINNER_FILE)
    for cell in plan.cells if plan.search and plan.search.latency else []:
        if cell.trial_id in best:
            name = f"{cell.variant.replace(' ', '_')}.json"
            write_config(search.base.changed(best[cell.trial_id]), folder / FRONT_FOLDER / name)
