"""What a study's command prints when it ends, or in place of running."""

import shlex
import sys
from pathlib import Path

from dcae_platform import plan
from dcae_platform.plan import Plan
from dcae_platform.records.trial import TrialFolder
from dcae_platform.report.html import REPORT_FILE
from dcae_platform.report.terminal import print_tables
from dcae_platform.results.study_folder import WINNER_FILE
from dcae_platform.results.table import StudyResults
from dcae_platform.run.preparation import Prepared
from dcae_platform.search.runner import PreparedSearch
from dcae_platform.worker.cost import estimate_cost
from dcae_platform.worker.needs import needs


def conclude(results: StudyResults, *, stderr: bool = False) -> None:
    """Show the table and where to look next, and exit non-zero if a trial failed."""
    print_tables(results, stderr=stderr)
    print(_links(results), file=sys.stderr if stderr else sys.stdout, flush=True)
    _exit_if_failed(results)


def conclude_search(selected: StudyResults, rerun: StudyResults | None) -> None:
    from dcae_platform.search.history import FILE_NAME, storage_url

    print_tables(selected)
    if rerun:
        print_tables(rerun)
    print(_links(selected))
    if isinstance(selected.folder, Path):
        print(f"Optuna: optuna-dashboard {shlex.quote(storage_url(selected.folder))}", flush=True)
    else:
        print(f"Optuna: download {selected.folder / FILE_NAME} for optuna-dashboard", flush=True)
    if rerun:
        print(f"Winner: dcae train --config {shlex.quote(str(selected.folder / WINNER_FILE))}", flush=True)
    _exit_if_failed(selected)
    if rerun is None:
        sys.exit("Error: no trial completed, so there is no winner. Lower the learning rates in the space.")
    _exit_if_failed(rerun)


def list_planned(prepared: Prepared | PreparedSearch) -> None:
    if isinstance(prepared, PreparedSearch):
        return _list_search(prepared)
    for stage in prepared.stages:
        list_planned(stage)
        print()
    return _list_trials(prepared)


def _list_trials(study: Prepared) -> None:
    pending = {trial.id: trial.config for trial in study.pending()}
    print(study.plan.title, *study.store.notices(), *study.plan.remarks, sep="\n")
    for cell in study.plan.trials:
        more = " (scoring only)" * bool(cell.model_id) + " (old code)" * cell.old_code
        print(f"{cell.trial_id}  {'to run' if cell.trial_id in pending else 'done  '}  {cell.label}{more}")
    trials = {cell.trial_id for cell in study.plan.trials}
    models = sum(map(study.needs_training, study.pending()))
    print(f"{len(trials)} trials, {len(trials & set(pending))} to run. Models to train: {models}.")
    if unfinished := [config for trial_id, config in pending.items() if not study.store.finished(trial_id)]:
        print(f"Estimated cost: {estimate_cost(unfinished, study.data)}.")
        print(*needs(unfinished, study.data, study.request.workers), sep="\n")
    if pending and (looks := study.plan.design.looks):
        most = len({cell.row for cell in study.plan.trials}) * looks[-1]
        print(
            f"Comparisons that stay open get up to {looks[-1]} seeds, which is at most {most} trials in all."
        )


def _list_search(prepared: PreparedSearch) -> None:
    study, done = prepared.selection, len(prepared.accepted)
    print(study.plan.title, *study.store.notices(), *study.plan.remarks, sep="\n")
    for key, part in prepared.search.space.items():
        print(f"{key}: {part}")
    earlier = Plan.read_if_whole(study.out / study.plan.name / plan.FILE_NAME)
    for cell in earlier.cells if earlier and earlier.key == study.plan.key else []:
        result = study.plan.result(study.out, cell.trial_id)
        done += bool(result and result.state != "failed")
        print(f"{cell.trial_id}  {result.state if result else 'to run':<8}  {cell.label}")
    left = max(prepared.trials - done, 0)
    seeds = f"{prepared.seeds}" + f" to {prepared.most_seeds}" * (prepared.most_seeds > prepared.seeds)
    print(f"{prepared.trials} trials, {left} to run. Then winner and default train on {seeds} seeds.")
    if left:
        configs = [
            prepared.samples[at % len(prepared.samples)].config for at in range(left + 2 * prepared.seeds)
        ]
        print(f"Estimated cost, if none is pruned: {estimate_cost(configs, study.data)}.")
        print(*needs(configs, study.data, study.request.workers), sep="\n")


def _links(results: StudyResults) -> str:
    return f"\nReport: {results.folder / REPORT_FILE}\nRuns:   dcae ui --out {shlex.quote(str(results.out))}"


def _exit_if_failed(results: StudyResults) -> None:
    if failed := [cell for cell in results.plan.cells if results.by_trial[cell.trial_id].state == "failed"]:
        # A trial that only scores has no log of its own if it was the training that failed.
        logs = [
            TrialFolder.of(results.out, key).error_log
            for key in (failed[0].trial_id, failed[0].model_id)
            if key
        ]
        sys.exit(
            f"Error: {len({cell.trial_id for cell in failed})} of the runs failed; the same command tries "
            f"them again. One said: {results.by_trial[failed[0].trial_id].error} "
            f"(see {logs[0] if logs[0].exists() else logs[-1]})"
        )
