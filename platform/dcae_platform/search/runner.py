"""Running a search: select on held-out points, then rerun the winner against the default."""

from dataclasses import dataclass, replace
from typing import Any

from dcae_core.config import RunConfig
from dcae_platform import identity
from dcae_platform.config_file import write_config
from dcae_platform.console import say
from dcae_platform.data import Data
from dcae_platform.monitor import Monitor
from dcae_platform.placement import Request
from dcae_platform.plan import Plan, SearchOutcome
from dcae_platform.preparation import Prepared, check_runs, open_data, prepare
from dcae_platform.results import StudyResults
from dcae_platform.runner import locked, monitored, run_study
from dcae_platform.search.space import Search
from dcae_platform.study import Ablation
from dcae_storage.bucket import Location, children

WINNER_FILE, FRONT_FOLDER = "winner.json", "front"


@dataclass(frozen=True)
class PreparedSearch:
    search: Search
    selection: Prepared  # Its plan starts empty.
    data: Data  # What the rerun trains and is scored on
    samples: list[RunConfig]
    trials: int
    seeds: int

    def rerun(self, winner: dict[str, Any]) -> Prepared:
        """On seeds that the search has not used, and with all the training frames."""
        search, selection = self.search, self.selection
        study = Ablation(
            selection.plan.rerun_name,
            search.base.changed({"seed": search.base.seed + 1}),
            {"default": {}, "winner": winner},
            changes=search.changes,
            question=f"On fresh seeds and frames, is the winner of {search.name} better than the default?",
        )
        budget_name = selection.plan.budget.partition(":")[0]
        return prepare(study, budget_name, self.seeds, self.data, selection.out, selection.request)


def prepare_search(
    search: Search,
    budget_name: str,
    trials: int,
    seeds: int,
    latency: bool,
    data_path: Location | str | None,
    out: Location,
    request: Request,
) -> PreparedSearch:
    samples = search.samples(trials)
    data = open_data(search, data_path)
    check_runs([search.base, *samples], data, request)
    held_out = data.for_selection()
    remarks = check_runs(samples, held_out, request)
    label = held_out.label(search.base)
    plan = Plan(
        name=search.name,
        question=search.question.strip(),
        key=identity.study_key(
            search.base, (), label, space=repr(search.space), latency=latency, seed=search.base.seed
        ),
        baseline="",
        budget=f"{budget_name}: {search.base.budget}",
        data=label,
        published=None,
        cells=[],
        changes=dict(search.changes),
        remarks=remarks,
        search=SearchOutcome(latency=latency),
    )
    prepared = PreparedSearch(
        search, Prepared(plan, {}, held_out, out, request), data, samples, trials, seeds
    )
    prepared.rerun({})  # Whatever is wrong with it should show now, not after the search.
    return prepared


def run_search(prepared: PreparedSearch, *, cache: bool = True) -> tuple[StudyResults, StudyResults | None]:
    """The search's results, and those of the rerun if any trial completed."""
    from dcae_platform.report.files import write_reports
    from dcae_platform.search import history
    from dcae_platform.search.driver import Driver

    search, study = prepared.search, prepared.selection
    best: dict[str, dict[str, Any]] = {}

    def select(monitor: Monitor) -> None:
        with history.opened(search, study.plan, study.out) as memory:
            driver = Driver(search, study, prepared.trials, monitor, memory)
            done = driver.total - driver.left
            say(f"Trials done so far: {done} of {driver.total}. Results go to {study.out}")
            for remark in study.plan.remarks:
                say(remark)
            if driver.left:
                from dcae_platform.engines.tune import run_on_tune
                from dcae_platform.launch import launched

                with (
                    launched(study, prepared.samples, driver.total, cache=cache) as launch,
                    monitor.watching(driver.total, driver.total * search.base.budget.steps),
                ):
                    source = monitor.following(driver.using(launch.maker.job))
                    run_on_tune(source, launch.placement, launch.cluster)
            best.update(driver.finish())
        _write_configs(search, monitor.plan, best, study.out / search.name)

    with locked(study):
        selected = monitored(study, select)
        if not best:
            return selected, None
        winner, changes = next(iter(best.items()))
        rerun = prepared.rerun(changes)
        say(f"Rerunning the winner and the default on fresh seeds, on {rerun.plan.data}.")
        confirmed = run_study(
            replace(rerun, plan=rerun.plan.model_copy(update={"winner_of": winner})), cache=cache
        )
        write_reports(selected)  # Its page now shows the rerun.
    return selected, confirmed


def _write_configs(search: Search, plan: Plan, best: dict[str, dict[str, Any]], folder: Location) -> None:
    for stale in (folder / WINNER_FILE, *children(folder / FRONT_FOLDER)):
        stale.unlink(missing_ok=True)
    if best:
        write_config(search.base.changed(next(iter(best.values()))), folder / WINNER_FILE)
    for cell in plan.cells if plan.search and plan.search.latency else []:
        if cell.trial_id in best:
            name = f"{cell.variant.replace(' ', '_')}.json"
            write_config(search.base.changed(best[cell.trial_id]), folder / FRONT_FOLDER / name)
