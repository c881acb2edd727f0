"""Reading tables as people save them, and writing ones that are safe to open."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from survbind import problems
from survbind.errors import InputError, suggestion
from survbind.io.atomic import write_text
from survbind.io.cells import MISSING_VALUE, Table, column_key, label_key
from survbind.io.sheets import readings

__all__ = [
    "MISSING_VALUE",
    "Table",
    "column_key",
    "label_key",
    "likely_header",
    "read_table",
    "unescape",
    "write_table",
]

_HEADER_SEARCH_ROWS = 30
_FORMULA = re.compile(r"^('*[=+\-@\t\r])")
_ESCAPED_FORMULA = re.compile(r"^'('*[=+\-@\t\r])")


def read_table(path: Path, key: str, *alternatives: str) -> Table:
    """Read the table whose header is the first row that names `key`, or one of the others."""
    seen: list[str] = []
    for separator, rows in readings(path):
        numbered = enumerate(rows, start=1)
        for _, row in _top(numbered):
            if not set(map(column_key, [key, *alternatives])).isdisjoint(map(column_key, row)):
                table = _collect(path, [name.strip() for name in row], numbered)
                return replace(table, separator=separator)
            if not seen or (len(seen) == 1 and len(row) > 1):
                seen = row
    hint = suggestion(key, seen) if any(seen) else "It is empty."
    raise InputError(
        f"{path} has no column '{key}'. {hint} Correct the name in the config, or add the column."
    )


def likely_header(path: Path) -> list[str]:
    """For when no column's name is known: the first row that is about as full as any."""
    headers = []
    for _, rows in readings(path):
        top = [[cell for cell in row if cell.strip()] for _, row in _top(enumerate(rows))]
        if fullest := max(map(len, top), default=0):
            headers.append(next(row for row in top if len(row) > fullest / 2))
    if not headers:
        raise InputError(f"{path} is empty. Give a table with a header and a row for each patient.")
    return [name.strip() for name in max(headers, key=len)]


def _top(rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """The rows that could be the header. Under a wrong separator, quotes need not pair up."""
    with suppress(InputError):
        yield from islice(rows, _HEADER_SEARCH_ROWS)


def _collect(path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> Table:
    cells, numbers = [], []
    for number, row in rows:
        row = [cell.strip() for cell in row]
        if any(row[len(header) :]):
            problems.report(
                f"{path}, row {number} has {len(row)} cells, but the header has {len(header)}. "
                "Put quotes around any cell that holds the separator."
            )
        elif any(row):
            cells.append(row[: len(header)] + [""] * (len(header) - len(row)))
            numbers.append(number)
    if not cells:
        raise InputError(f"{path} has a header but no rows.")
    return Table(path, header, np.array(cells, dtype=object), np.array(numbers))


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a CSV in which no text cell is a formula to a spreadsheet."""
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        safe[column] = [_FORMULA.sub(r"'\1", c) if isinstance(c, str) else c for c in frame[column]]
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def unescape(cell: str) -> str:
    """Undo what `write_table` did to a text cell."""
    return _ESCAPED_FORMULA.sub(r"\1", cell)
