"""The error that users see when their files are at fault."""

from collections.abc import Sequence


class DataError(Exception):
    """A fault in the user's data. The message names the file and the cure."""


def first_few(items: Sequence[object], limit: int = 3) -> str:
    """List the first items, and count the rest."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
