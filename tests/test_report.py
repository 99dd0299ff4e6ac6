import csv
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from dcae_core.errors import UsageError
from dcae_core.metrics import CurvePoint, FrameScores, score_frame
from dcae_platform.data.label import DataLabel
from dcae_platform.dataframes import load_summary, load_trials
from dcae_platform.plan import Cell, Plan, Published
from dcae_platform.records.trial import TrialResult
from dcae_platform.report import exports, layout
from dcae_platform.report.files import write_reports
from dcae_platform.report.importance import settled
from dcae_platform.report.summary import factor_effects, summarise
from dcae_platform.report.table import TextTable, tables
from dcae_platform.report.terminal import print_tables
from dcae_platform.results.table import StudyResults
from studies import dcae
from support import run

TRUTH = np.full((4, 4), 20.0)
SPARSE = TRUTH * np.eye(4)
ODD, WORSE = "<b>=1+1_&", "=[red]$\\x$|%"
CONFIG = '{"method": {"width": 8}}'
MARKED = TextTable(
    "Caption",
    ["variant", "RMSE mm", "published RMSE", "verdict"],
    [
        ("a paper", [["theirs", "", "5", ""]]),
        ("", [["base", "3", "", ""], ["λ ≥ 1", "-1 ± 2", "", "better"]]),
    ],
    "Note.",
    frozenset({(1, 1)}),
)


def complete(predicted_m, **more):
    scores = FrameScores("frame", score_frame(predicted_m, TRUTH, SPARSE))
    return TrialResult(state="complete", config=CONFIG, frame_scores=[scores], **more)


def study_of(out, outcomes, name="s", digest="0"):
    """`outcomes` maps a variant, or a variant and a width, to its seeds' results."""
    cells, by_trial = [], {}
    for row, (key, seeds) in enumerate(outcomes.items()):
        variant, factors = (key, {}) if isinstance(key, str) else (key[0], {"method.width": key[1]})
        for seed, result in enumerate(seeds):
            by_trial[f"{digest}{row}{seed}"] = result
            cells.append(
                Cell(
                    trial_id=f"{digest}{row}{seed}",
                    variant=variant,
                    factors=factors,
                    seed=seed,
                    steps=1,
                    reference=False,
                )
            )
    plan = Plan(
        name=name,
        question="",
        key="0",
        baseline="base",
        budget="",
        data=DataLabel(kind="synthetic", digest=digest, split="val", train_frames=1, scored_frames=1),
        published=Published(source="a paper", rmse_mm={"base": 4321, "theirs": 8765}),
        cells=cells,
    )
    return StudyResults(out, plan, by_trial, {})


@pytest.fixture
def results(tmp_path):
    diverged = TrialResult(state="diverged", config=CONFIG, error="NaN")
    outcomes = {
        "base": [complete(TRUTH + error_m) for error_m in (1, 2, 3)],
        ODD: [
            diverged,
            complete(TRUTH + 2.5),
            complete(
                TRUTH + 3.5,
                faults={"constant_mapping": True},
                curve=[CurvePoint(1, "mapping/contrast", 0.01)],
            ),
        ],
        WORSE: [complete(np.maximum(SPARSE, 1))] * 3,
    }
    return study_of(tmp_path, outcomes)


@pytest.fixture
def files(results):
    results.write()
    return {path.name: path.read_text(encoding="utf-8-sig") for path in write_reports(results)}


def test_differences_pair_by_seed_and_lost_trials_are_counted(results):
    base, odd, copy = summarise(results)
    assert base.comparison is None and base.of("rmse_mm").mean == 2000
    assert (odd.comparison.change.mean, odd.comparison.pairs, copy.comparison.verdict) == (500, 2, "worse")
    assert [row.flags for row in (base, odd, copy)] == [
        "",
        "1 diverged, 1 with constant mapping",
        "3 collapsed to the identity",
    ]


def test_a_factors_effect_is_averaged_over_the_variants(tmp_path):
    errors_m = {("base", 8): 1, ("b", 8): 2, ("base", 4): 2, ("b", 4): 5}
    results = study_of(
        tmp_path, {key: [complete(TRUTH + e + seed) for seed in range(2)] for key, e in errors_m.items()}
    )
    [effect] = factor_effects(summarise(results), results.plan)
    assert (effect.level, effect.first_level, effect.comparison.change.mean) == (4, 8, 2000)


def test_parquet_holds_all_that_the_report_needs(results):
    results.write()
    assert StudyResults.read(results.folder) == results


def test_names_stay_text_in_pages_and_on_the_terminal(results, files, capsys):
    print_tables(results)
    terminal = capsys.readouterr().out
    assert ODD in terminal and WORSE in terminal
    for page in (files["report.html"], (results.out / "index.html").read_text()):
        assert "<b>" not in page and "&lt;b&gt;=1+1_&amp;" in page
    for shown in (*files.values(), terminal):
        assert "synthetic" in shown and "3 collapsed to the identity" in shown


def test_names_stay_text_in_exports(files):
    rows = list(csv.DictReader(files["table.csv"].splitlines()))
    assert [row["variant"] for row in rows] == ["base", ODD, f"'{WORSE}"]
    assert float(rows[1]["rmse_change_mm"]) == 500
    assert r"| \<b\>=1+1\_\& |" in files["table.md"] and r"=\[red\]\$\\x\$\|%" in files["table.md"]
    assert r"\textless{}b\textgreater{}=1+1\_\& &" in files["table.tex"]
    assert r"={[}red{]}\$\textbackslash{}x\$\textbar{}\% &" in files["table.tex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles(results, files):
    (results.folder / "best.tex").write_text(exports.as_latex(MARKED, "my study"))
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}"
    document += r"\input{best}\includegraphics{figures/intervals.pdf}\end{document}"
    (results.folder / "paper.tex").write_text(document)
    subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=results.folder, stdin=subprocess.DEVNULL, check=True
    )
    assert (results.folder / "paper.pdf").exists()
    assert re.findall(r"newlabel{(.*?)}", (results.folder / "paper.aux").read_text()) == [
        "tab:s",
        "tab:my-study",
    ]


def test_the_best_row_is_bold_whichever_columns_are_chosen():
    chosen = exports.with_columns(MARKED, ["verdict", "rmse"])
    assert r"\textbf{$\lambda$ $\geq$ 1} & \textbf{better} & \textbf{$-$1 $\pm$ 2} \\" in (
        latex := exports.as_latex(chosen, "s")
    )
    assert latex.count("textbf") == 3 and "theirs" not in latex and "a paper" not in latex
    assert [
        line for line in exports.as_markdown(MARKED).splitlines() if "**λ" in line or "**base" in line
    ] == ["| **λ ≥ 1** | **-1 ± 2** |  | **better** |"]


def test_a_flag_chooses_the_latex_columns(results):
    results.write()
    with pytest.raises(UsageError, match="Did you mean 'verdict'"):
        dcae("report", "--out", results.out, "--latex-columns", "RMSE,verdikt")
    dcae("report", "--out", results.out, "--latex-columns", "delta1, RMSE mm,verdict")
    assert r"variant & $\delta$1 & RMSE mm & verdict \\" in (results.folder / "table.tex").read_text()
    assert "MAE mm" in (results.folder / "table.md").read_text()


def test_figures_are_files_that_replace_and_remove_only_their_own(results, files, capsys):
    folder = results.folder / "figures"
    assert (folder / "curve_mapping_contrast.pdf").read_bytes().startswith(b"%PDF")
    shutil.copy(folder / "intervals.pdf", folder / "final.pdf")
    edited = (folder / "regions.svg").read_text().replace("#000000", "#ff0000")
    (folder / "regions.svg").write_text(edited)
    before = (folder / "intervals.svg").read_bytes()

    write_reports(study_of(results.out, {"base": [complete(TRUTH + 1)]}))
    theirs = {"final.pdf", "regions.svg"}
    assert {path.name for path in folder.iterdir()} == {
        "intervals.pdf",
        "intervals.svg",
        "regions.pdf",
        *theirs,
    }
    assert (folder / "intervals.svg").read_bytes() != before and (
        folder / "regions.svg"
    ).read_text() == edited
    assert "regions.svg is not as dcae wrote it" in capsys.readouterr().err
    dcae("delete", "s", "--out", results.out, "--yes")
    assert {path.name for path in folder.iterdir()} == theirs


def test_a_parameter_that_pruning_has_settled_is_named():
    drawn = [{"stem": stem, "rate": rate, "fixed": 1} for stem in ("raw", "filled") for rate in (1, 2)]
    assert settled(drawn, drawn[2:]) == ["stem"] and settled(drawn, drawn[1:]) == []


def test_published_figures_stand_beside_ours_and_say_so(files):
    heading, _, base, *_, theirs = (
        line.split(" | ") for line in files["table.md"].splitlines() if line.startswith("|")
    )
    at = heading.index("published RMSE")
    assert (base[at].strip("*"), theirs[at], theirs[heading.index("RMSE mm")]) == ("4,321", "8,765", "")


def test_the_overview_ranks_only_like_with_like(results):
    results.write()
    replace(results, plan=results.plan.model_copy(update={"name": "twin"})).write()
    (results.out / "torn").mkdir()
    (results.out / "torn/results.parquet").write_text("")
    other = study_of(results.out, {"base": [complete(TRUTH + 0.5)]}, "other", digest="1")
    other.write()
    write_reports(other)
    top, first, second = (results.out / "index.html").read_text().split("<details")
    assert "damaged" in top and first.count("s, twin") == 3
    assert ">500<" in second and ">500<" not in first


def test_results_load_as_data_frames_without_pytorch(results, files):
    trials, summary = load_trials(results.out), load_summary(str(results.out), "s")
    assert trials.groupby("variant")["rmse_mm"].mean()["base"] == 2000 and set(trials["method.width"]) == {8}
    assert summary["verdict"].iloc[2] == "worse" and list(summary["complete"]) == [3, 2, 3]
    program = "import sys, dcae_platform.dataframes as d; d.load_summary('.'); print(*sys.modules)"
    assert not {"torch", "ray"} & set(run(sys.executable, "-c", program, cwd=results.out).stdout.split())


@pytest.mark.parametrize("name", ["short", "a_name_of_twenty_four_or_more"])
def test_a_split_table_keeps_the_verdict_beside_its_evidence(tmp_path, name):
    seeds = {
        variant: [
            complete(TRUTH + error_m * (1 + seed / 50), faults={"weak_guidance": True}) for seed in range(3)
        ]
        for variant, error_m in (("base", 11), (name, 13))
    }
    results = study_of(tmp_path, seeds)
    main = tables(results, summarise(results), full=True)[0]
    first, *later = ([column.heading for column in part.columns[1:]] for part in layout.parts(main))
    assert {"RMSE mm", "RMSE vs base", "p", "verdict", "flags"} <= set(first)
    assert min(map(len, later)) > 1 and sorted(chain(first, *later)) == sorted(main.headings[1:])
