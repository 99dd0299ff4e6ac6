"""The error that users see when a setting is at fault."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """A mistake that the user can mend. The message names the setting or file, and the cure."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    choices = sorted(known)
    close = difflib.get_close_matches(name, choices, n=1)
    if not close:  # People type the last part of a dotted key.
        by_end = {choice.rpartition(".")[2]: choice for choice in choices}
        close = [by_end[end] for end in difflib.get_close_matches(name.rpartition(".")[2], by_end, n=1)]
    hint = f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."
    return UsageError(f"Unknown {kind} '{name}'. {hint}")
