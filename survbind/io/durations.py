"""Lengths of time, whose unit may be written in the header or in the cells."""

import re
from typing import Literal

import numpy as np

from survbind.io.headers import header_words
from survbind.io.tables import MISSING_VALUE, Table

TimeUnit = Literal["hours", "days", "weeks", "months", "years"]
DAYS_IN: dict[TimeUnit, float] = {
    "hours": 1 / 24,
    "days": 1,
    "weeks": 7,
    "months": 365.25 / 12,
    "years": 365.25,
}

_SPELLINGS: dict[TimeUnit, str] = {
    "hours": "hours hour hrs hr h",
    "days": "days day d",
    "weeks": "weeks week wks wk w",
    "months": "months month mths mth mos mon mo",
    "years": "years year yrs yr y",
}
_UNIT_OF = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
# Excel and Parquet durations come with a clock.
_WITH_UNIT = re.compile(r"(.*\d)\s*([a-z]+)\.?(?:,? 0?0:00:00)?", re.IGNORECASE)


def unit_in_header(column: str) -> TimeUnit | None:
    """The one unit that a header names. That of `os_5_years` is a horizon's, and does not count."""
    words = header_words(column)
    units = {
        _UNIT_OF[word]
        for before, word in zip(["", *words], words, strict=False)
        if word in _UNIT_OF
        and (not before.isdigit() or re.search(rf"[(\[]{word}[)\]]", column, re.IGNORECASE))
        and (len(word) > 1 or (before and word == words[-1]))
    }
    return units.pop() if len(units) == 1 else None


def units_in_cells(table: Table, column: str) -> set[TimeUnit]:
    return {unit for cell in table.raw(column) if (unit := _split_unit(cell)[1])}


def read_durations(table: Table, column: str, unit: TimeUnit) -> np.ndarray:
    """The column in `unit`, converted from any other that its header or cells name."""
    pairs = [_split_unit(cell) for cell in table.text(column, MISSING_VALUE)]
    values = table.numbers(column, np.array([number for number, _ in pairs], dtype=object))
    # Nine days is a time like any other.
    table.forbid_codes(np.where(values == 9, np.nan, values), column, "give the true time")
    usual = unit_in_header(column)
    if not usual and (others := units_in_cells(table, column) - {unit}):
        table.forbid(
            np.array([own is None for _, own in pairs]) & (np.abs(values) > 0),
            column,
            f"has no unit, while other cells are in {min(others)}",
            "Write the unit in every cell, or in none.",
        )
    return values * np.array([DAYS_IN[own or usual or unit] / DAYS_IN[unit] for _, own in pairs])


def _split_unit(cell: str) -> tuple[str, TimeUnit | None]:
    match = _WITH_UNIT.fullmatch(cell)
    unit = _UNIT_OF.get(match[2].lower()) if match else None
    return (match[1], unit) if match and unit else (cell, None)
