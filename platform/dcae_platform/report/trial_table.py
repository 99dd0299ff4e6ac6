"""The list of a study's trials, with which its page ends."""

from dcae_platform.console import duration
from dcae_platform.plan import Cell
from dcae_platform.report.columns import rmse_column
from dcae_platform.report.table import Row, TextTable
from dcae_platform.results.table import StudyResults


def trial_table(results: StudyResults) -> TextTable:
    plan, rmse = results.plan, rmse_column(results.plan.data)

    def row(cell: Cell) -> Row:
        result = results.by_trial[cell.trial_id]
        return {
            "trial": cell.label,
            "id": cell.trial_id,
            "state": result.state,
            rmse.heading: rmse.text(result.scores.rmse_mm if result.scores else None),
            "parameters": f"{result.parameters:,}" if result.parameters else "",
            "time": duration(result.seconds) if result.seconds else "",
            "ran on": f"{result.workers} x {result.device}, {result.precision}" if result.device else "",
            "code": result.provenance.code if result.provenance else "",
            "flags": result.error or (", ".join(result.flags) if result.scores else ""),
        }

    rows, note = list(map(row, plan.trials)), f"Data digest {plan.data.digest}."
    for heading, sentence in (("code", " Code {}."), ("ran on", " Ran on {}.")):
        if len(texts := {each[heading] for each in rows} - {""}) == 1:  # Then it needs no column.
            rows, note = [each | {heading: ""} for each in rows], note + sentence.format(*texts)
    return TextTable.of("Trials", {"": rows}, note)
