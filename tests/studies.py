"""Studies with their jobs run in this process, for tests of what comes before and after Ray."""

import json
import runpy
import signal

from typer.testing import CliRunner

from dcae_core import presets
from dcae_core.workers import Workers
from dcae_platform.api import Flags, plan_study
from dcae_platform.cli import app
from dcae_platform.placement import Request
from dcae_platform.results.table import StudyResults
from dcae_platform.run.job_maker import JobMaker
from dcae_platform.run.preparation import prepare
from dcae_platform.run.trial_store import Options
from dcae_platform.study import Ablation
from dcae_platform.worker.job import attempt
from dcae_platform.worker.work import run_trial
from support import CPU, SWEEP

BASE = presets.dcae().changed({"method.width": 4})
VARIANTS = {"guided": {}, "blind": {"method.guidance.weight": 0}}


def _invoked(arguments):
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)


def dcae(*arguments):
    """What a command prints, on both streams. A refusal is raised."""
    return _invoked(arguments).output


def swept(*arguments):
    """What a sweep prints. It turns a refusal into an exit status, so that is checked."""
    done = _invoked(["sweep", *arguments])
    assert done.exit_code == 0, done.output
    return done.output


def answer(*arguments):
    """What a command gives for --json."""
    return json.loads(_invoked([*arguments, "--json"]).stdout)


def planned(data, out, variants=VARIANTS, changes=(), *, name="own", base=BASE, seeds=1, only=(), **options):
    study = Ablation(name, base, variants, references=["ip-basic"]).configured("smoke", dict(changes))
    return prepare(study, "smoke", seeds, data, out, Request(), Options(**options), only)


def execute(job):
    return attempt(job, lambda held: run_trial(held, Workers(CPU), 1))


def jobs_of(study):
    pending = study.pending()
    maker = JobMaker.for_runs(study, [trial.config for trial in pending], cache=False)
    return [maker.job(trial) for trial in pending]


def trained(study):
    """With all its trials done, so that a command which runs it starts no Ray."""
    for row in study.outside:
        row.score()
    for job in jobs_of(study):
        study.store.record(job.folder.path.name, outcome := execute(job))
        assert outcome.state != "failed"
    return study


def tabled(study):
    """Also with its plan and its table, but with no report and no MLflow."""
    trained(study).plan.write(study.out / study.plan.name / "plan.json")
    by_trial = {cell.trial_id: study.result(cell.trial_id) for cell in study.plan.cells}
    (results := StudyResults(study.out, study.plan, by_trial, {})).write()
    return results


def to_train(study):
    """The variants whose models are yet to be trained."""
    pending = {trial.id for trial in study.pending()}
    return [cell.variant for cell in study.plan.trials if cell.trial_id in pending]


def planned_sweep(name, data, out, *, seeds=1, **flags):
    study = runpy.run_path(str(SWEEP.with_stem(name)))["study"]
    return plan_study(study, data and str(data), str(out), Flags(budget="smoke", seeds=seeds, **flags))
