"""The named values of a calibration file, be it JSON, YAML or lines of text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError
from dcae_storage.formats.text import lines_of, numbers_in, read_text, words_of

SUFFIXES = (".txt", ".json", ".yaml", ".yml")
UNNAMED = ""  # Numbers that come before any name
_MAX_BYTES, _MAX_VALUES = 1_000_000, 200_000
_NAMED_LINE = re.compile(r"[\"']?([^\W\d][\w -]*?)[\"']?\s*[:=](.*)|[\"']?([^\W\d]\w*)(.*)")
_PROSE = re.compile(r"[^\W\d]{2}|\d[-/:]\d")
_NOT_A_NAME = re.compile(r"(nan|inf)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    text: str
    where: str

    def numbers(self, *counts: int) -> np.ndarray:
        numbers = numbers_in(self.text, self.where)
        if len(numbers) not in counts:
            wanted = " or ".join(map(str, counts))
            raise DataError(
                f"{self.where} holds {len(numbers)} numbers, not {wanted}. Write them row by row, with "
                "points as decimal marks."
            )
        return numbers


class Entries:
    """Names count without their case and punctuation, so `camera_matrix` is `cameraMatrix`."""

    def __init__(self, paths: Sequence[Location]) -> None:
        self.source = " and ".join(map(str, paths))
        self.by_name: dict[str, list[Entry]] = defaultdict(list)
        for path in paths:
            for name, text in _read(path):
                self.by_name[_plain(name)].append(Entry(text, f"{name} in {path}" if name else str(path)))

    def only_list(self) -> Entry | None:
        """Whatever its name, which may be a title."""
        lists = [each for found in self.by_name.values() for each in found if len(words_of(each.text)) > 8]
        lists = [each for each in lists if not _PROSE.search(each.text)]
        return lists[0] if len(lists) == 1 else None

    def get(self, *names: str) -> Entry | None:
        """By the first of the names that is there."""
        found = next(filter(None, (self.by_name.get(_plain(name)) for name in names)), [])
        if other := next((each for each in found if words_of(each.text) != words_of(found[0].text)), None):
            raise DataError(f"{other.where} is given twice, and differs. Keep that of one camera.")
        return found[0] if found else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _read(path: Location) -> list[tuple[str, str]]:
    import yaml

    text, suffix = read_text(path, _MAX_BYTES), path.suffix.lower()
    try:
        if suffix == ".json":
            return list(_leaves(UNNAMED, json.loads(text, object_pairs_hook=_unique), [_MAX_VALUES]))
        if suffix in (".yaml", ".yml"):
            # OpenCV's first line is no YAML. This loader builds only text, lists and maps, whatever the tags.
            documents = yaml.load_all(text.removeprefix("%YAML:1.0"), yaml.BaseLoader)
            return list(_leaves(UNNAMED, [each for each in documents if each], [_MAX_VALUES]))
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise DataError(f"{path} is not valid {suffix[1:].upper()} ({reason}). Mend it.") from error
    return _lines(text)


def _unique(pairs: list[tuple[str, Any]]) -> Any:
    """A map, or a list of maps where a name recurs, so that no value is lost."""
    return dict(pairs) if len(dict(pairs)) == len(pairs) else [{name: value} for name, value in pairs]


def _leaves(name: str, value: Any, allowed: list[int]) -> Iterator[tuple[str, str]]:
    """`allowed` counts down, since YAML's references can make a small file endless."""
    allowed[0] -= 1
    if allowed[0] < 0:
        raise ValueError(f"it has over {_MAX_VALUES:,} values")
    if isinstance(value, dict) and name and "data" in value:  # A matrix, as ROS and OpenCV write one
        yield from _leaves(name, value["data"], allowed)
    elif isinstance(value, dict):
        # Within an entry such as lidar_to_camera or roi, the outer name is part of the meaning.
        for key, inner in value.items():
            keeps = key in ("rotation", "translation", "R", "T", "t") or name == "roi"
            yield from _leaves(f"{name} {key}" if keeps and name else str(key), inner, allowed)
    elif isinstance(value, list):
        items = ("null" if item is None else item for item in value)  # A gap must not shift what follows.
        inner = [leaf for item in items for leaf in _leaves(name, item, allowed)]
        yield from (leaf for leaf in inner if leaf[0] != name)
        if own := [text for key, text in inner if key == name]:
            yield name, " ".join(own)
    elif value is not None:
        yield name, str(value)


def _lines(text: str) -> list[tuple[str, str]]:
    """Numbers belong to the last name before them, which may lack its colon."""
    named: list[tuple[str, list[str]]] = [(UNNAMED, [])]
    for line in lines_of(text):
        if (match := _NAMED_LINE.match(line)) and not _NOT_A_NAME.match(line):
            named.append((match[1] or match[3], [match[2] or match[4] or ""]))
        elif len(named[-1][1]) == 1 and _PROSE.search(named[-1][1][0]):  # A heading of several words
            named.append((f"{named[-1][0]} {named[-1][1][0]}", [line]))
            del named[-2]
        else:
            named[-1][1].append(line)
    return [(name, "\n".join(lines)) for name, lines in named if lines]
