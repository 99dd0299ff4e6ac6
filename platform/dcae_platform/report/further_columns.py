"""Columns for the scores that only some studies show: the objective, own metrics, and a confidence's."""

import math
from dataclasses import replace

from dcae_platform.report import columns
from dcae_platform.report.columns import Column
from dcae_platform.results.table import StudyResults


def objective_column(results: StudyResults) -> Column:
    return column_for(results, results.plan.objective.name)


def further_columns(results: StudyResults) -> list[Column]:
    """Those that are not among the headline's."""
    names = [results.plan.objective.name, *results.plan.metrics, *{"ause_mm"} & {*results.further_scores}]
    shown = {column.score for column in columns.headline(results.plan.data)}
    return [column_for(results, name) for name in dict.fromkeys(names) if name not in shown]


def column_for(results: StudyResults, score: str) -> Column:
    data = results.plan.data
    known = [
        *columns.headline(data),
        *columns.further(data),
        replace(columns.rmse_column(data), name="AUSE", score="ause_mm"),
    ]
    if column := next((column for column in known if column.score == score), None):
        return replace(column, interval=score != "ause_mm" or score == results.plan.objective.name)
    values = [
        abs(value)
        for result in results.by_trial.values()
        if result.scores and (value := result.scores.get(score))
    ]
    typical = sorted(values)[len(values) // 2] if values else 1
    return Column(score, score, min(max(3 - math.floor(math.log10(typical)), 0), 9), interval=True)
