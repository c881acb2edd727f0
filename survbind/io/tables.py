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
from survbind.cautions import caution
from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.io.cells import MISSING_VALUE, Table, column_key, label_key, missing_column
from survbind.io.sheets import readings, rows_of

__all__ = [
    "MISSING_VALUE",
    "Table",
    "column_key",
    "label_key",
    "likely_header",
    "read_table",
    "table_from",
    "unescape",
    "write_table",
]


_HEADER_SEARCH_ROWS = 30
_FORMULA = re.compile(r"^('*[=+\-@\t\r])")
_ESCAPED_FORMULA = re.compile(r"^'('*[=+\-@\t\r])")


def read_table(path: Path, key: str, *alternatives: str) -> Table:
    """Read the table whose header is the first row that names `key`, or one of the others."""
    keys = set(map(column_key, [key, *alternatives]))
    seen: list[str] = []
    sheets: dict[str, Table] = {}
    for reading in readings(path):
        numbered = enumerate(reading.rows, start=1)
        for _, row in _top(numbered):
            if not keys.isdisjoint(map(column_key, row)):
                table = _collect(path, [name.strip() for name in row], numbered)
                sheets[reading.sheet] = replace(table, separator=reading.separator)
                break
            if not seen or (len(seen) == 1 and len(row) > 1):
                seen = row
        if sheets and not reading.sheet:
            break
    if not sheets:
        raise missing_column(path, key, seen)
    if not (filled := {name: table for name, table in sheets.items() if len(table)}):
        raise InputError(f"{path} has a header but no rows. Add one for each patient.")
    return _first_of_data(filled, keys)


def table_from(frame: pd.DataFrame) -> Table:
    """The table that saving the frame would give."""
    rows = enumerate(rows_of(frame), start=1)
    return _collect(Path("The DataFrame"), next(rows)[1], rows)


def _first_of_data(sheets: dict[str, Table], keys: set[str]) -> Table:
    """The first sheet that is no legend. Below the key, a legend lists another sheet's columns."""

    def is_legend(sheet: Table) -> bool:
        below = sheet.cells[:, [column_key(name) in keys for name in sheet.header]]
        others = [other for other in sheets.values() if other is not sheet]
        listed = [any(cell in other for other in others) for cell in filter(None, below.flat)]
        return 2 * sum(listed) > len(listed)

    name, *rest = [name for name in sheets if not is_legend(sheets[name])] or sheets
    if alike := [other for other in rest if sheets[other].header == sheets[name].header]:
        caution(
            f"{sheets[name].path}: only the sheet '{name}' is read, and '{alike[0]}' has the same "
            "columns. If both hold your patients, put them in one sheet.",
            "Only one sheet of a workbook was read, although another has the same columns.",
        )
    return sheets[name]


def likely_header(path: Path) -> list[str]:
    """For when no column's name is known: the first row that is about as full as any."""
    headers = []
    for reading in readings(path):
        top = [[cell for cell in row if cell.strip()] for _, row in _top(enumerate(reading.rows))]
        # cBioPortal describes the columns in rows that start with #. A header may, but only one.
        if sum(row[0].startswith("#") for row in top[:2] if row) == 2:
            top = [row for row in top if row and not row[0].startswith("#")] or top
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
