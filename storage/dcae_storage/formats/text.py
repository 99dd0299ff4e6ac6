"""Small text files, and the numbers in them."""

import re

import numpy as np

from dcae_storage.bucket import Location, local_copy
from dcae_storage.errors import DataError

_PUNCTUATION = str.maketrans(dict.fromkeys(",;|[]()\"'", " ") | {"\N{MINUS SIGN}": "-"})
# Commas within some numbers, and something else between others
_DECIMAL_COMMA = re.compile(r"\d,\d+(?:[eE][-+]?\d+)?[\"']?[ \t;|]+[\"']?[-+]?\d|\d[ \t;|]+[-+]?\d+,\d")


def read_text(path: Location, max_bytes: int) -> str:
    try:
        with local_copy(path) as file:
            if file.stat().st_size > max_bytes:
                raise DataError(f"{path} is over {max_bytes:,} bytes, the limit for its kind. Replace it.")
            return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"Cannot read {path} ({error}). It must be a UTF-8 text file.") from error


def lines_of(text: str) -> list[str]:
    """Without comments and empty lines."""
    return [kept for line in text.splitlines() if words_of(kept := line.partition("#")[0].strip())]


def words_of(text: str) -> list[str]:
    return text.translate(_PUNCTUATION).split()


def numbers_in(text: str, where: str) -> np.ndarray:
    cure = "Write plain numbers, row by row, with points as decimal marks."
    if "." not in text and _DECIMAL_COMMA.search(text):
        raise DataError(f"{where} seems to have decimal commas. {cure}")
    try:
        numbers = np.array([float(word) for word in words_of(text)])
    except ValueError as error:
        raise DataError(f"{where}: {error}. {cure}") from error
    if not np.isfinite(numbers).all():
        raise DataError(f"{where} holds a number that is not finite. {cure}")
    return numbers
