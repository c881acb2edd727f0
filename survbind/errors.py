"""The one exception that stands for a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input or settings. The message names the place and the remedy, and needs no traceback."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    known = [candidate for candidate in known if candidate]
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Found: {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}."
