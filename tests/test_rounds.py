"""Studies that add seeds until their comparisons are decided, and what they then say."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from dcae_core.errors import UsageError
from dcae_core.metrics import FrameScores, score_frame
from dcae_platform.api import Flags, plan_study
from dcae_platform.dataframes import load_summary
from dcae_platform.records.trial import TrialResult
from dcae_platform.report.findings import findings
from dcae_platform.report.summary import summarise
from dcae_platform.report.table import tables
from dcae_platform.results.table import StudyResults
from dcae_platform.run.rounds import next_round
from dcae_platform.study import Ablation, Stage
from studies import BASE

pytestmark = pytest.mark.usefixtures("blank_plots")

RATES = {"base": 1e-3, "twin": 2e-3, "far": 3e-3, "noisy": 4e-3}
VARIANTS = {name: {"optimizer.learning_rate": rate} for name, rate in RATES.items()}


def error_m(cell):
    if cell.reference:
        return 1.5 if cell.start_of else 0.8
    wobble = (-1) ** cell.seed
    return {"base": 1 + 0.002 * wobble, "twin": 1.0, "far": 2 + 0.01 * wobble, "noisy": 1 + 0.5 * wobble}[
        cell.variant
    ]


def with_planted_results(study, state="complete"):
    truth_m = np.full((4, 4), 10.0)
    for cell in study.plan.cells:
        frames = [
            FrameScores(name, score_frame(truth_m + error_m(cell), truth_m)) for name in study.plan.scenes
        ]
        config = study.trials[cell.trial_id].config.model_dump_json()
        result = TrialResult(state="complete", config=config, frame_scores=frames)
        lost = cell.variant == "noisy" and cell.seed == 0 and state != "complete"
        study.store.record(cell.trial_id, TrialResult(state=state, config=config) if lost else result)
    return study


def planned(data, out, variants=VARIANTS, **flags):
    study = Ablation("s", BASE, variants, references=["ip-basic"])
    return plan_study(study, str(data), str(out), Flags(budget="smoke", **flags))


def seeds_of(study):
    return Counter(cell.variant for cell in study.plan.trials)


def test_only_open_comparisons_get_seeds_and_the_findings_say_what_came_of_each(streets, tmp_path):
    study, rounds = planned(streets, tmp_path, max_seeds=7), []
    while grown := next_round(with_planted_results(study)):
        rounds.append(seeds_of(study := grown))
    assert rounds == [{"base": n, "twin": 3, "far": 3, "noisy": n} for n in (4, 6, 7)]

    results = StudyResults(study.out, study.plan, {key: study.result(key) for key in study.trials}, {})
    text = " ".join(findings(results, rows := summarise(results)))
    assert "“far” is worse than “base”: its RMSE differs by +1,003 ± 23 mm, or +100%." in text
    assert "“twin” has the same RMSE as “base”, within ±10%." in text
    assert "“noisy” is undecided after 7 seeds" in text and "“twin” has the best mean RMSE" in text
    assert "“base”, “twin” and “far” lose to IP-Basic, which learns nothing and scores 800 mm." in text
    assert "Training made “far” worse: its RMSE went from 1,500 mm to 2,003 mm." in text
    assert tables(results, rows, full=True)[0].best == {(0, 1)}
    results.write()
    table = load_summary(tmp_path).set_index("variant")
    assert table.loc["far", ["vs_ip_basic", "vs_untrained", "flags"]].tolist() == [
        "worse",
        "worse",
        "3 with files missing, worse than untrained",
    ]
    assert table.loc["noisy", "more_seeds"] > 20 and table.loc["base", "vs_untrained"] == "better"


@pytest.mark.parametrize(("flags", "state"), [({"seeds": 3}, "complete"), ({"max_seeds": 6}, "failed")])
def test_fixed_seeds_and_failures_add_nothing(streets, tmp_path, flags, state):
    assert next_round(with_planted_results(planned(streets, tmp_path, **flags), state)) is None


def test_a_stage_is_trained_only_for_the_seeds_that_need_it(streets, tmp_path):
    stage = Stage("first", streets)
    variants = {"base": {}, "twin": {"init": stage}, "noisy": {"init": stage, "method.latent.channels": 3}}
    grown = next_round(with_planted_results(planned(streets, tmp_path, variants, max_seeds=4)))
    assert seeds_of(grown.stages[0]) == {"twin": 3, "noisy": 4}


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"seeds": 3, "max_seeds": 6}, "Give --seeds for a fixed"), ({"margin": 10}, "such as 0.05")],
)
def test_a_design_that_cannot_be_meant_is_refused(streets, tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        planned(streets, tmp_path, **flags)


def test_a_study_runs_its_rounds_on_ray_and_resumes_past_them(streets, tmp_path, capsys):
    study = replace(Ablation("s", BASE, {"base": {}, "twin": {"data.flip": False}}), margin=1e-9)
    flags = {"budget": "smoke", "max_seeds": 4, "parallel": 1, "cpus": 1}
    finished = study.run(streets, tmp_path, **flags)
    assert len(finished.trials) == 8 and finished.trials["mlflow_run_id"].nunique() == 8
    assert "1 of 1 comparisons are open, and get 4 seeds" in capsys.readouterr().err
    assert study.run(streets, tmp_path, **flags).trials.equals(finished.trials)
    assert "Trials done so far: 8 of 8" in capsys.readouterr().err
    assert not (tmp_path / "s" / "earlier").exists()
