"""Setting a table so that no column is cut off: a wide one is split, and each part repeats the names."""

import re
from dataclasses import dataclass

from dcae_platform.report.table import TextTable

# In widths of a digit. A window of 900 px and an A4 sheet hold that many, in the page's sizes of type.
_PAGE, _PADDING = 100, 1.4
_LETTER = 1.12  # In a heading's bold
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
    """The first part has the table's leading columns and what else fits. The later ones share the rest."""
    if not table.headings:
        return []
    names, *others = (_column(table, at) for at in range(len(table.headings)))
    leading = [column for heading in table.leading for column in others if column.heading == heading]
    first, *later = _groups(names, [*leading, *(each for each in others if each not in leading)], _PAGE)
    rest = sorted((column for group in later for column in group), key=lambda each: each.at)
    if rest:
        later = min((_groups(names, rest, page) for page in range(_PAGE + 1)), key=len)
    return [_part(table, [names, *sorted(group, key=lambda each: each.at)]) for group in (first, *later)]


def _groups(names: SetColumn, columns: list[SetColumn], page: int) -> list[list[SetColumn]]:
    groups: list[list[SetColumn]] = [[]]
    for column in columns:
        if groups[-1] and sum(each.width + _PADDING for each in (names, *groups[-1], column)) > page:
            groups.append([])
        groups[-1].append(column)
    return groups


def _column(table: TextTable, at: int) -> SetColumn:
    heading, texts = table.headings[at], [row[at] for _, rows in table.sections for row in rows]
    numeric = table.numeric[at] and all(_NUMBER.fullmatch(text) for text in texts)
    longest = max(map(len, texts), default=0)
    words = [_LETTER * len(word) for word in heading.split()]
    words += [len(word) for text in texts for word in text.split()]
    unbroken = min(max(words, default=0), _LONGEST_WORD)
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
