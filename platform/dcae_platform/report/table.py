"""A study's tables as plain text, which the terminal, the page and the exports each set in their own way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dcae_platform.plan import Cell, Plan, short_key
from dcae_platform.report import columns
from dcae_platform.report.columns import Column
from dcae_platform.report.further_columns import further_columns, objective_column
from dcae_platform.report.statistics import MOST_PROJECTED, Comparison, Estimate
from dcae_platform.report.summary import IP_BASIC, UNTRAINED, Summary, across_scenes, factor_effects
from dcae_platform.results.table import WITHOUT_FILES, StudyResults

Row = dict[str, str]  # Text by heading
_BEST = "best"  # A row that has this heading, with no text, is marked.
_WORDS = (
    "variant",
    "factor",
    "verdict",
    "flags",
    "state",
    "studies",
    "settings",
    "inputs",
    "supervision",
    "code",
    *(f"against {name}" for name in (IP_BASIC, UNTRAINED)),
)


@dataclass(frozen=True)
class TextTable:
    caption: str
    headings: list[str]
    sections: list[tuple[str, list[list[str]]]]  # A title and its rows
    note: str
    best: frozenset[tuple[int, int]] = frozenset()  # The section and the row of each best one
    leading: tuple[str, ...] = ("flags",)  # The headings that a split table keeps together, by importance

    @classmethod
    def of(cls, caption: str, sections: dict[str, list[Row]], note: str) -> TextTable:
        """In the order of the fullest row, and without the columns that are empty throughout."""
        rows = sorted((row for rows in sections.values() for row in rows), key=len, reverse=True)
        filled = {heading for row in rows for heading, text in row.items() if text}
        headings = [h for h in dict.fromkeys(heading for row in rows for heading in row) if h in filled]
        texts = [
            (title, [[row.get(h, "") for h in headings] for row in rows])
            for title, rows in sections.items()
            if rows
        ]
        parts = enumerate(filter(None, sections.values()))
        best = {(part, at) for part, rows in parts for at, row in enumerate(rows) if _BEST in row}
        return cls(caption, headings, texts, note, frozenset(best))

    @property
    def numeric(self) -> list[bool]:
        return [heading not in _WORDS for heading in self.headings]


def tables(results: StudyResults, summaries: list[Summary], *, full: bool) -> list[TextTable]:
    """The main table, and the factors' if there are any. `full` adds what a terminal has no room for."""
    plan = results.plan
    if plan.search:
        return [_search_table(results, full=full)]
    shown, goal = [*columns.headline(plan.data), *further_columns(results)], objective_column(results)
    further = [each for each in columns.further(plan.data) if full and each.score != goal.score]
    return [
        _variant_table(plan, summaries, goal, shown, further, published=full),
        *_effect_tables(plan, summaries, goal),
        *(_check_tables(results, summaries, goal) if full else []),
    ]


def breakdown(plan: Plan, summaries: Sequence[Summary]) -> TextTable:
    shown = columns.by_distance(plan.data) + columns.by_region(plan.data)
    rows = [{column.name: score_text(column, row.of(column.score)) for column in shown} for row in summaries]
    note = (
        f"{shown[0].unit}, as means over the seeds and over the frames that have such pixels. "
        "Distance is that of the ground truth. On input are the pixels that had a point. Near edges are "
        "those within 4 pixels of a jump in the ground truth."
    )
    return TextTable.of("RMSE by distance and region", _sections(summaries, rows), f"In {note}")


def score_text(column: Column, value: Estimate | None, sign: str = "-") -> str:
    if value is None or value.margin is None or not column.interval:
        return column.text(value.mean if value else None, sign)
    return f"{column.text(value.mean, sign)} ± {column.text(value.margin)}"


def _variant_table(
    plan: Plan,
    summaries: list[Summary],
    goal: Column,
    shown: list[Column],
    further: list[Column],
    *,
    published: bool,
) -> TextTable:
    paper = plan.published if published else None
    quoted = [column for column in shown if paper and column.score in paper.scores]

    def figures(name: str) -> Row:
        return {f"published {c.name}": c.text(paper.scores[c.score].get(name)) for c in quoted if paper}

    rows, best = [], best_rows(plan, summaries)
    versus = f"{goal.name} vs {'base' if plan.sectioned else plan.baseline}"
    for summary in summaries:
        cell = summary.first
        like_paper = paper and not cell.reference and paper.at.items() <= cell.factors.items()
        rows.append(
            {"seeds": "" if cell.reference else str(len(summary.scores))}
            | {column.heading: score_text(column, summary.of(column.score)) for column in shown}
            | _compared(goal, versus, summary.comparison)
            | {"parameters": f"{summary.parameters:,}" if summary.parameters else ""}
            | (_needs(summary) if plan.sectioned else {})
            | (figures(cell.variant) if like_paper else dict.fromkeys(figures(""), ""))
            | {column.heading: score_text(column, summary.of(column.score)) for column in further}
            | {"flags": summary.flags}
            | ({_BEST: ""} if best.get(cell.group) is summary else {})
        )
    sections, note = _sections(summaries, rows), _note(plan, summaries)
    if paper and quoted:
        ours = {cell.variant for cell in plan.trials}
        names = dict.fromkeys(name for values in paper.scores.values() for name in values if name not in ours)
        sections["published only"] = [{"variant": name} | figures(name) for name in names]
        note += f" Published figures are not our measurements, and are not ranked with ours: {paper.source}."
    leading = (goal.heading, versus, "verdict", "flags", "seeds", "p", "seeds needed")
    return replace(TextTable.of(plan.title, sections, note), leading=leading)


def best_rows(plan: Plan, summaries: Sequence[Summary]) -> dict[str, Summary]:
    """In each group of two variants or more, the one with the best mean, of those that lost no trial."""
    groups: dict[str, list[tuple[float, Summary]]] = {}
    for row in summaries:
        if not row.first.reference and (value := row.of(plan.objective.name)):
            loss = -value.mean if plan.objective.maximise else value.mean
            groups.setdefault(row.first.group, []).append(
                (loss if len(row.scores) == len(row.cells) else math.inf, row)
            )
    best = {group: min(rows, key=lambda pair: pair[0]) for group, rows in groups.items() if len(rows) > 1}
    return {group: row for group, (loss, row) in best.items() if loss < math.inf}


def _needs(summary: Summary) -> Row:
    return {
        "latency ms": f"{summary.latency_ms:,.0f}" if summary.latency_ms else "",
        "inputs": summary.first.inputs,
    }


def _sections(summaries: Sequence[Summary], rows: Sequence[Row]) -> dict[str, list[Row]]:
    """A section for each level of the factors. It takes in the references that share those levels."""
    sections: dict[str, list[Row]] = {}
    for summary, row in zip(summaries, rows, strict=True):
        cell = summary.first
        apart = cell.reference and not (cell.group and cell.group in sections)
        title = "trained elsewhere" if cell.origin else "no training"
        sections.setdefault(title if apart else cell.group, []).append(
            {"variant": cell.label if apart else cell.name} | row
        )
    return sections


def _compared(column: Column, heading: str, comparison: Comparison | None) -> Row:
    if comparison is None:
        return {heading: "", "p": "", "verdict": "", "seeds needed": ""}
    change, p = comparison.change, comparison.p
    if change and change.margin and change.margin * column.scale < 5 * 10**-column.digits:
        column = replace(column, digits=column.digits + 1)  # Or a real difference could read 0 ± 0.
    p_text = "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
    return {
        heading: score_text(column, change, "+"),
        "p": p_text,
        "verdict": comparison.verdict,
        "seeds needed": more_seeds_text(comparison, "+"),
    }


def more_seeds_text(comparison: Comparison, sign: str = "-") -> str:
    more = comparison.more_seeds
    return "" if more is None else "over " * (more == MOST_PROJECTED) + f"{more:{sign},}"


def _note(plan: Plan, summaries: Sequence[Summary]) -> str:
    text = " ".join([_training_note(plan), *_remarks(plan)])
    if plan.sectioned:
        text = (
            "Each section's base is its row without a verdict. Latency is that of one whole frame in fp32, "
            f"on the trial's own cores or GPU. {text}"
        )
    if len({cell.seed for cell in plan.trials}) == 1:
        return f"One seed, so no interval and no verdict. {text}"
    if any(summary.comparison for summary in summaries):
        text = (
            "Differences are paired by seed. The verdicts and p are corrected for this table's "
            f"comparisons{_looks_text(plan)}; the intervals are not. {text}"
        )
    return f"± is a 95% t interval over seeds. {text}"


def _looks_text(plan: Plan) -> str:
    looks = plan.design.looks
    return f", and for looks after {', '.join(map(str, looks[:-1]))} and {looks[-1]} seeds" if looks else ""


def _training_note(plan: Plan) -> str:
    variants = {cell.variant: "ground truth" in cell.supervision for cell in plan.trials}
    if plan.data.score_on != "truth" and not any(variants.values()):
        return f"Scores are on {plan.data.truth_text}, and do not compare with those on ground truth."
    if not any(variants.values()):
        return "Ground truth was used for scoring only."
    who = "every model" if all(variants.values()) else ", ".join(name for name in variants if variants[name])
    return f"Trained on ground truth: {who}."


def _remarks(plan: Plan) -> list[str]:
    remarks = list(plan.remarks)
    if any(cell.old_code for cell in plan.cells):
        remarks.append("Trials from old code were trained before a change to it, and accepted as they are.")
    if any(cell.origin for cell in plan.cells):
        remarks.append(
            "Rows trained elsewhere had data, supervision and budgets of their own, and enter no test."
        )
    return remarks


def _effect_tables(plan: Plan, summaries: list[Summary], goal: Column) -> list[TextTable]:
    heading = f"change of {goal.heading}"
    rows = [
        {"factor": short_key(effect.factor), "level": str(effect.level), "against": str(effect.first_level)}
        | _compared(goal, heading, effect.comparison)
        for effect in factor_effects(summaries, plan)
    ]
    note = "Averaged over the variants and other factors, paired by seed, and Holm-corrected over this table."
    return [TextTable.of(f"Effect of each factor ({plan.data.name} data)", {"": rows}, note)] if rows else []


def _check_tables(results: StudyResults, summaries: list[Summary], goal: Column) -> list[TextTable]:
    """Whether training was worth it, and whether the differences would hold in other scenes."""
    trained, rows = [row for row in summaries if not row.first.reference], []
    for summary in trained:
        row = {}
        for name, versus in summary.against.items():
            row[f"{goal.name} vs {name}"] = score_text(goal, versus.comparison.change, "+")
            row[f"against {name}"] = versus.comparison.verdict
        change = across_scenes(results, summary, summary.base) if summary.base else None
        row[f"{goal.name} over scenes"] = score_text(goal, across_scenes(results, summary))
        rows.append(row | {"vs base over scenes": score_text(goal, change, "+")})
    note = "IP-Basic has the same input, and untrained is the variant as its first seed starts it."
    if (scenes := len(set(results.plan.scenes.values()))) > 1:
        note += f" The last intervals cover the choice of scenes too, from {scenes:,} drives or blocks."
    caption = f"Against the references{', and over scenes' * (scenes > 1)} ({results.plan.data.name} data)"
    filled = any(text for row in rows for text in row.values())
    return [TextTable.of(caption, _sections(trained, rows), note)] if filled else []


def _search_table(results: StudyResults, *, full: bool) -> TextTable:
    plan, goal = results.plan, objective_column(results)
    outcome, shown = plan.search, [goal, *further_columns(results)]

    def row(cell: Cell) -> Row:
        result = results.by_trial[cell.trial_id]
        winner, front = (outcome.winner, outcome.front * outcome.latency) if outcome else (None, [])
        marks = ["winner"] * (cell.trial_id == winner) + ["Pareto front"] * (cell.trial_id in front)
        marks += [f"at step {result.curve[-1].step:,}"] if result.state == "pruned" else result.flags
        marks += ["from old code"] * cell.old_code + [WITHOUT_FILES] * (
            cell.trial_id in results.without_files
        )
        drawn = {short_key(key): _value_text(cell.sampled.get(key, "")) for key in parameters}
        return {
            "variant": cell.variant,
            **{
                f"held-out {each.heading}": each.text(
                    result.scores.get(each.score) if result.scores else None
                )
                for each in shown
            },
            "latency ms": f"{result.latency_ms:,.1f}" if result.latency_ms else "",
            "state": ", ".join(marks),
            **(
                {key.replace(".", " "): text for key, text in drawn.items()}
                if full
                else {"settings": " ".join(f"{key}={text}" for key, text in drawn.items() if text)}
            ),
        }

    def rank(cell: Cell) -> float:
        loss = plan.objective.loss(results.by_trial[cell.trial_id].scores)
        return math.inf if loss is None else loss

    parameters = dict.fromkeys(key for cell in plan.trials for key in cell.sampled)
    ranked = sorted(plan.trials, key=rank)
    sections = {
        state + ", not ranked" * (state != "complete"): [
            row(cell) for cell in ranked if results.by_trial[cell.trial_id].state == state
        ]
        for state in ("complete", "pruned", "diverged", "failed")
    }
    note = (
        f"One seed each, on the {plan.data.truth_text} of frames held out of training. These scores chose "
        "the winner, so they flatter it: report the rerun's."
    )
    return TextTable.of(plan.title, sections, " ".join([note, *_remarks(plan)]))


def _value_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
