import numpy as np
import pytest

from dcae_core.metrics import FrameScores, score_frame
from dcae_platform.plan import Cell, DataLabel, Plan
from dcae_platform.report.html import write_report
from dcae_platform.report.statistics import estimate, summarise
from dcae_platform.report.table import print_table
from dcae_platform.results import StudyResults
from dcae_platform.trial import TrialResult

TRUTH = np.full((4, 4), 20.0)
SPARSE = TRUTH * np.eye(4)
ODD_NAME = "<b>[red]$\\x$&"


def complete(predicted_m):
    scores = FrameScores("frame", score_frame(predicted_m, TRUTH, SPARSE))
    return TrialResult(state="complete", config="{}", frame_scores=[scores])


@pytest.fixture
def results(tmp_path):
    outcomes = {
        "base": [complete(TRUTH + error_m) for error_m in (1, 2, 3)],
        ODD_NAME: [
            TrialResult(state="diverged", config="{}", error="NaN"),
            complete(TRUTH + 2.5),
            complete(TRUTH + 3.5),
        ],
        "copy": [complete(np.maximum(SPARSE, 1))] * 3,
    }
    cells = [
        Cell(trial_id=f"{row}{seed}", variant=variant, factors={}, seed=seed, steps=1, reference=False)
        for row, variant in enumerate(outcomes)
        for seed in range(3)
    ]
    data = DataLabel(kind="synthetic", digest="0", split="val", train_frames=1, scored_frames=1)
    plan = Plan(
        name="s", question="", key="0", baseline="base", budget="", data=data, published=None, cells=cells
    )
    return StudyResults(
        tmp_path, plan, {cell.trial_id: outcomes[cell.variant][cell.seed] for cell in cells}, {}
    )


def test_the_interval_is_students():
    assert estimate([1, 2, 3]).margin == pytest.approx(4.3027 / 3**0.5, rel=1e-4)
    assert estimate([1.0]).margin is None and estimate([]) is None


def test_intervals_cover_the_true_mean_95_times_in_100():
    estimates = [estimate(list(seeds)) for seeds in np.random.default_rng(0).normal(size=(4000, 3))]
    assert np.mean([abs(found.mean) <= found.margin for found in estimates]) == pytest.approx(0.95, abs=0.012)


def test_differences_pair_by_seed_and_lost_trials_are_counted(results):
    base, odd, copy = summarise(results)
    assert base.rmse_change_mm is None and base.of("rmse_mm").mean == 2000
    assert (odd.rmse_change_mm.mean, odd.rmse_change_mm.margin) == (500, 0)
    assert [row.flags for row in (base, odd, copy)] == ["", "1 diverged", "3 collapsed to the identity"]


def test_parquet_holds_all_that_the_report_needs(results):
    results.write()
    assert StudyResults.read(results.folder) == results


def test_names_stay_text_and_flags_show(results, capsys):
    page = write_report(results).read_text()
    print_table(results)
    terminal = capsys.readouterr().out
    assert "<b>" not in page and "&lt;b&gt;[red]$\\x$&amp;" in page and ODD_NAME in terminal
    for shown in (page, terminal):
        assert "synthetic" in shown and "3 collapsed to the identity" in shown
