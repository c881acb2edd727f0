"""Dates as people write them. Which of day and month comes first is never guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

import numpy as np
import pandas as pd

from survbind.io.tables import MISSING_VALUE, Table

DateOrder = Literal["dmy", "mdy", "ymd"]

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_DATE = re.compile(
    r"(?:(?P<packed>(?:19|2[0-2])\d{6})(?:\.0)?"
    rf"|(?P<a>\d{{4}}|\d\d?|{_MONTH})(?!(?<=\d)\d)(?:st|nd|rd|th)?[-/., ]{{0,2}}"
    rf"(?P<b>\d\d?(?!\d)|{_MONTH})(?:st|nd|rd|th)?[-/., ]{{0,2}}"
    r"(?P<c>\d{4}|\d{1,2}))"
    r"(?:[ T,:]+(?P<clock>\d{1,2}:\d\d[\d:.]* ?(?:[ap]m)? ?(?:z|utc|[-+][\d:]+)?))?",
    re.IGNORECASE,
)
_UNAMBIGUOUS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y")
_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%b %d %y", "%d %b %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
_YEAR_LAST = re.compile(r"(\d{1,2}) (\d{1,2}) \d{4}")
_SET_ORDER = "Set --data.date_order to dmy, mdy or ymd, or write dates as 2024-01-31."


def looks_like_dates(table: Table, column: str) -> bool:
    """Whether at least half of the values are written as dates."""
    given = [cell for cell in table.text(column, MISSING_VALUE) if cell]
    return 0 < len(given) <= 2 * sum(bool(_parts(cell)) for cell in given)


def read_dates(
    table: Table,
    column: str,
    order: DateOrder | None = None,
    beside: Sequence[str] = (),
    clock: bool = False,
) -> np.ndarray:
    """Days since 1970, with NaN for a gap.

    Args:
        beside: Other columns of dates, which may show the table's order of day and month.
        clock: Whether the time of day counts.
    """
    cells = table.text(column, MISSING_VALUE)
    parts = [_parts(cell) for cell in cells]
    formats = _BY_ORDER[order] if order else _shown_format(table, column, beside)
    days = np.array([_day(own, (*_UNAMBIGUOUS, *formats)) for own in parts])
    _refuse_half_converted(table, column, parts)

    unread = (cells != "") & np.isnan(days)
    serial = unread & _matching(r"\d{5}([.,]\d+)?", cells)
    table.forbid(
        serial,
        column,
        "is not a date, but may be a spreadsheet's serial number for one",
        "Format the column as dates, and save it again.",
    )
    short = unread & _matching(r"\w+ \w+ \d\d?", parts) & ~_matching(r"\d{4} .*", parts)
    short &= order is None
    table.forbid(short, column, "has a two-digit year, so any part could be the year", _SET_ORDER)
    problem = f"is not a whole, valid date{f' in the order {order}' if order else ''}"
    remedy = "Write it as 2024-01-31, or leave the cell empty."
    table.forbid(unread & ~serial & ~short, column, problem, remedy)
    return days + np.array([_time_of_day(cell) for cell in cells]) if clock else days


def _parts(cell: str) -> str:
    """`5 March, 2024 10:00` gives `5 Mar 2024`, and what is no date gives nothing."""
    if not (match := _DATE.fullmatch(cell)):
        return ""
    if packed := match["packed"]:
        return f"{packed[:4]} {packed[4:6]} {packed[6:]}"
    return " ".join(part if part.isdigit() else part[:3] for part in match.group("a", "b", "c"))


def _day(parts: str, formats: Sequence[str]) -> float:
    for format_ in formats if parts else ():
        with suppress(ValueError):
            return (datetime.strptime(parts, format_) - datetime(1970, 1, 1)).days
    return np.nan


def _time_of_day(cell: str) -> float:
    """In days, and in UTC if the cell names a zone."""
    if not (match := _DATE.fullmatch(cell)) or not match["clock"]:
        return 0.0
    moment = pd.to_datetime(f"1970-01-01 {match['clock'].upper()}", utc=True, errors="coerce")
    return np.nan if pd.isna(moment) else moment.timestamp() / 86400


def _shown_format(table: Table, column: str, beside: Sequence[str]) -> tuple[str, ...]:
    """A part above 12 is a day. This column's dates show the order, or else the others' do."""
    whole = table.whole
    for columns in ([column], [name for name in beside if name in whole]):
        pairs = np.concatenate([_leading(whole.raw(name)) for name in columns or [column]])
        day_first, month_first = ((pairs > 12) & (pairs[:, ::-1] <= 12)).T
        if day_first.any() != month_first.any():
            return _BY_ORDER["dmy" if day_first.any() else "mdy"][:1]
        if day_first.any() and columns == [column]:
            fewer, more = sorted([day_first, month_first], key=np.sum)
            problem = f"has day and month in another order than '{whole.raw(column)[more][0]}'"
            whole.refuse(fewer, column, problem, "Write all dates alike, best as 2024-01-31.")
    first, second = _leading(table.raw(column)).T
    if (ambiguous := (first != second) & (first <= 12) & (second <= 12)).any():
        problem = "could have its day or its month first, and the table does not show which"
        table.refuse(ambiguous, column, problem, _SET_ORDER)
    return _BY_ORDER["dmy"][:1]


def _leading(cells: np.ndarray) -> np.ndarray:
    """The two numbers before the year of each date like 01/02/2024, and zeros for other cells."""
    matches = (_YEAR_LAST.fullmatch(_parts(cell)) for cell in cells)
    return np.array([m.groups() if m else (0, 0) for m in matches], dtype=int).reshape(-1, 2)


def _refuse_half_converted(table: Table, column: str, parts: list[str]) -> None:
    """Excel in another locale swaps the dates that it can, and leaves the rest as text."""
    converted = _matching(r"\d{4} \d+ \d+", parts)
    text = _leading(table.raw(column)).max(axis=1)
    swappable = _matching(r"\d{4} \d+ (0?\d|1[012])", parts)
    if converted.any() and text.any() and (converted == swappable).all():
        table.forbid(
            converted & (text[text > 0] > 12).all(),
            column,
            "may have had its day and month swapped by a spreadsheet, which left all days above "
            "12 as text",
            "Import the column again, and write all dates as 2024-01-31.",
        )


def _matching(pattern: str, cells: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.array([bool(re.fullmatch(pattern, cell)) for cell in cells], dtype=bool)
