"""Running a search: select on held-out points, then rerun the winner against the default."""

from dataclasses import dataclass, replace
from typing import Any

from dcae_core.effective import effective
from dcae_platform import identity
from dcae_platform.conditions import Asked, conditions
from dcae_platform.config_file import write_config
from dcae_platform.console import say
from dcae_platform.data import Data
from dcae_platform.monitor import Monitor
from dcae_platform.placement import Request
from dcae_platform.plan import Plan, SearchOutcome
from dcae_platform.preparation import Prepared, check_runs, open_data, open_store, prepare
from dcae_platform.results import StudyResults
from dcae_platform.runner import announce, locked, monitored, run_study
from dcae_platform.search.space import Search
from dcae_platform.study import Ablation
from dcae_platform.study_folder import FRONT_FOLDER, WINNER_FILE, require_own_folder
from dcae_platform.trial_store import Options, Trial
from dcae_storage.bucket import Location, children


@dataclass(frozen=True)
class PreparedSearch:
    search: Search
    selection: Prepared  # Its plan starts empty.
    data: Data  # What the rerun trains and is scored on
    samples: list[Trial]  # Drawn at random, to check and to time
    trials: int
    seeds: int
    accepted: list[dict[str, Any]]  # The parameters of the trials that it takes over from other code

    def rerun(self, winner: dict[str, Any]) -> Prepared:
        """On seeds that the search has not used, and with all the training frames."""
        search, selection = self.search, self.selection
        precision = selection.precision.value if search.base.precision == "auto" else search.base.precision
        study = Ablation(
            selection.plan.rerun_name,
            search.base.changed({"seed": search.base.seed + 1, "precision": precision}),
            {"default": {}, "winner": winner},
            changes=search.changes,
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
) -> PreparedSearch:
    samples = search.samples(trials)
    data = open_data(search, data_path)
    check_runs([effective(config) for config in (search.base, *samples)], data, request)
    held_out = data.for_selection()
    remarks, label = check_runs(list(map(effective, samples)), held_out, request), held_out.label(search.base)
    require_own_folder(out / search.name)
    settings = search.base.flat() | {"space": repr(search.space), "latency": latency}
    store, precision, key = open_store(settings, held_out, label, out, request, options)
    asked = [Asked("", (), config, store.settled(config)) for config in samples]
    changes, idle = conditions(search.base, search.changes, asked)
    plan = Plan(
        name=search.name,
        question=search.question.strip(),
        key=key,
        code=identity.code().digest,
        baseline="",
        budget=f"{budget_name}: {asked[0].settled.budget}",
        data=label,
        published=None,
        cells=[],
        changes=changes,
        remarks=remarks + idle,
        search=SearchOutcome(latency=latency),
    )
    selection = Prepared(plan, {}, held_out, store, precision, request)
    drawn = [Trial("sample", each.settled) for each in asked]
    prepared = PreparedSearch(
        search, selection, data, drawn, trials, seeds, _from_old_code(search, selection)
    )
    prepared.rerun({})  # Whatever is wrong with it should show now, not after the search.
    return prepared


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
    from dcae_platform.search import history
    from dcae_platform.search.driver import Driver

    search, study = prepared.search, prepared.selection
    best: dict[str, dict[str, Any]] = {}

    def select(monitor: Monitor) -> None:
        with history.opened(search, study.plan, study.out) as memory:
            driver = Driver(search, study, prepared.trials, monitor, memory, prepared.accepted)
            announce(study, driver.total - driver.left, driver.total)
            if driver.left:
                from dcae_platform.engines.tune import run_on_tune
                from dcae_platform.launch import launched

                with (
                    launched(
                        study,
                        prepared.samples,
                        driver.total,
                        cache=cache,
                        share=driver.left / len(prepared.samples),
                    ) as launch,
                    monitor.watching(driver.total, driver.total * search.base.budget.steps),
                ):
                    source = monitor.following(driver.using(launch.maker.job))
                    run_on_tune(source, launch.placement, launch.cluster)
            best.update(driver.finish())

    with locked(study) as lease:
        selected = monitored(study, lease, select)
        _write_configs(search, selected.plan, best, study.out / search.name)
        if not best:
            return selected, None
        winner, changes = next(iter(best.items()))
        rerun = prepared.rerun(changes)
        if len({cell.trial_id for cell in rerun.plan.trials}) == prepared.seeds:
            say(f"The winner is the default. It is scored on fresh seeds, on {rerun.plan.data}.")
        else:
            say(f"Rerunning the winner and the default on fresh seeds, on {rerun.plan.data}.")
        confirmed = run_study(
            replace(rerun, plan=rerun.plan.model_copy(update={"winner_of": winner})), cache=cache
        )
        write_reports(selected)  # Its page now shows the rerun.
    return selected, confirmed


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
