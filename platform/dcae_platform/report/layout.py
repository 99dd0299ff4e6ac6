"""Setting a table so that no column is cut off: a wide one is split, and each part repeats the names."""

import re
from dataclasses import dataclass

from dcae_platform.report.table import TextTable

# In widths of a digit. A window of 900 px and an A4 sheet hold that many, in the page's sizes of type.
_PAGE, _PADDING = 100.0, 1.4
_LETTER = 1.12  # In bold
_WRAPPED, _LONGEST_WORD = 14, 24  # Text wraps beyond the first, and a word is broken beyond the second.
_NUMBER = re.compile(r"(\W*\d[\d\W]*(e[+-]\d+)?)?")


@dataclass(frozen=True)
class SetColumn:
    at: int
    heading: str
    numeric: bool
    width: float  # The least that it needs


@dataclass(frozen=True)
class Part:
    columns: list[SetColumn]
    sections: list[
        tuple[str, list[tuple[list[str], bool]]]
    ]  # A title, and whole rows with whether it is best


def parts(table: TextTable) -> list[Part]:
    """The flags stay in the first part, since they qualify the scores there."""
    if not table.headings:
        return []
    names, *others = (_column(table, at) for at in range(len(table.headings)))
    groups = [[names, *(column for column in others if column.heading == "flags")]]
    for column in (column for column in others if column.heading != "flags"):
        if sum(each.width + _PADDING for each in (*groups[-1], column)) > _PAGE:
            groups.append([names])
        groups[-1].append(column)
    return [_part(table, sorted(group, key=lambda each: each.at)) for group in groups]


def _column(table: TextTable, at: int) -> SetColumn:
    heading, texts = table.headings[at], [row[at] for _, rows in table.sections for row in rows]
    numeric = table.numeric[at] and all(_NUMBER.fullmatch(text) for text in texts)
    longest = max(map(len, texts), default=0)
    words = heading.split() + ([] if numeric else [word for text in texts for word in text.split()])
    unbroken = _LETTER * min(max(map(len, words), default=0), _LONGEST_WORD)
    cells = min(longest, _LONGEST_WORD) if numeric or at == 0 else min(longest, _WRAPPED)
    return SetColumn(at, heading, numeric, round(max(unbroken, cells), 1))


def _part(table: TextTable, columns: list[SetColumn]) -> Part:
    """Without the rows whose every entry stands in another part."""

    def belongs(row: list[str]) -> bool:
        return any(row[each.at] for each in columns[1:]) or not any(row[1:])

    sections = [
        (title, [(row, (section, at) in table.best) for at, row in enumerate(rows) if belongs(row)])
        for section, (title, rows) in enumerate(table.sections)
    ]
    return Part(columns, [(title, rows) for title, rows in sections if rows])
