"""Tables as people save them: CSV, TSV, Excel and Parquet.

Every cell is read as text, and becomes a number only when a caller asks for one, so an id keeps
its leading zeros and a stray word in a numeric column is an error.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from survbind.errors import InputError, suggestion
from survbind.io.atomic import write_text
from survbind.io.text import read_text

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", "--", "'--", "unknown", "missing"}
    | {"not available", "not reported", "[not available]", "[unknown]", "[not evaluated]"}
)
# These can be a category (no treatment, receptor-negative), but never a number or a file.
MISSING_VALUE = MISSING | {"none", "-", ".", "\N{EN DASH}", "\N{EM DASH}"}

_Readings = Iterator[tuple[str, Iterator[list[str]]]]  # each separator or sheet, and its rows
_HEADER_SEARCH_ROWS = 30
_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMULA = re.compile(r"^('*[=+\-@\t\r])")
_ESCAPED_FORMULA = re.compile(r"^'('*[=+\-@\t\r])")


def column_key(name: str) -> str:
    """What two spellings of a header have in common: `Patient ID` is `patient_id`."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Table:
    """Text cells, and the row number that a spreadsheet shows for each row."""

    path: Path
    header: list[str]
    cells: np.ndarray
    row_numbers: np.ndarray
    separator: str = ""

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, column: str) -> bool:
        return column_key(column) in self._positions

    def take(self, rows: np.ndarray) -> Table:
        """The rows at the given positions, where -1 gives a blank row."""
        blank = np.full((1, len(self.header)), "", dtype=object)
        return replace(
            self,
            cells=np.concatenate([self.cells, blank])[rows],
            row_numbers=np.append(self.row_numbers, 0)[rows],
        )

    def raw(self, column: str) -> np.ndarray:
        positions = self._positions.get(column_key(column))
        if not positions:
            raise InputError(
                f"{self.path} has no column '{column}'. {suggestion(column, self.header)} "
                "Correct the name in the config, or add the column."
            )
        # Headers that differ only in case, as gene symbols can, are told apart by their spelling.
        positions = [p for p in positions if self.header[p] == column] or positions
        if len(positions) > 1:
            raise InputError(
                f"{self.path} has several columns named '{column}'. Rename all but one."
            )
        return self.cells[:, positions[0]]

    def text(self, column: str, missing: frozenset[str] = MISSING) -> np.ndarray:
        """The column's cells, with every spelling of a missing value as an empty string."""
        cells = ["" if cell.casefold() in missing else cell for cell in self.raw(column)]
        return np.array(cells, dtype=object)

    def labels(self, column: str) -> np.ndarray:
        """The column as categories, so that `Male` is `male` and `2.0` is `2`."""
        return np.array([label_key(cell) for cell in self.text(column)], dtype=object)

    def numbers(self, column: str) -> np.ndarray:
        """The column as finite floats, with NaN where a value is missing."""
        cells = self.text(column, MISSING_VALUE)
        given = cells != ""
        if self._has_decimal_commas:
            cells = np.array([_with_decimal_point(cell) for cell in cells], dtype=object)
        values = np.array([_to_float(cell) for cell in cells], dtype=np.float64)
        if (unread := given & ~np.isfinite(values)).any():
            if any(_MAYBE_THOUSANDS.fullmatch(cell) for cell in cells[unread]):
                self.refuse(
                    unread,
                    column,
                    "is not a plain number: its separator could mark decimals or thousands",
                    "Save numbers with a decimal point and no thousands separator.",
                )
            self.refuse(
                unread, column, "is not a finite number", "Correct it, or leave the cell empty."
            )
        return values

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, row {self.row_numbers[row]}, column '{column}'"

    def refuse(self, faulty: np.ndarray, column: str, problem: str, remedy: str) -> NoReturn:
        """Raise for the first faulty row, and name the next few."""
        first, *others = np.flatnonzero(faulty).tolist()
        more = ""
        if others:
            listed = ", ".join(str(number) for number in self.row_numbers[others[:8]])
            rest = f" and {len(others) - 8} more" if len(others) > 8 else ""
            more = f" (also row{'s' * (len(others) > 1)} {listed}{rest})"
        cell = self.raw(column)[first]
        shown = f"'{cell[:80]}'" if cell else "the empty cell"
        raise InputError(f"{self.place(first, column)}: {shown} {problem}{more}. {remedy}")

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(column_key(name), []).append(position)
        return positions

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether some number shows it. Failing any that shows either way, semicolons do."""
        if self.separator != ";" and not any("," in cell for cell in self.cells.flat):
            return False
        numbers = (cell for cell in self.cells.flat if _DECIMAL.fullmatch(cell))
        marks = {"," in cell for cell in numbers if not _MAYBE_THOUSANDS.fullmatch(cell)}
        return True in marks or (self.separator == ";" and not marks)


def label_key(cell: object) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(str(cell).casefold().split()))


def _with_decimal_point(cell: str) -> str:
    if "." in cell and _MAYBE_THOUSANDS.fullmatch(cell):
        # Beside decimal commas, 1.234 may be a thousand: put it in a form that is refused.
        return cell.replace(".", ",")
    return cell.replace(",", ".")


def _to_float(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-").replace("_", " "))
    except ValueError:
        return np.nan


def read_table(path: Path, key: str, *alternatives: str) -> Table:
    """Read the table whose header is the first row that names `key`, or one of the others."""
    if not path.is_file():
        raise InputError(f"The table {path} does not exist. Check the path.")
    read = _READERS.get(path.suffix.lower(), _delimited)
    seen: list[str] = []
    for separator, rows in read(path):
        numbered = enumerate(rows, start=1)
        for _, row in islice(numbered, _HEADER_SEARCH_ROWS):
            if not set(map(column_key, [key, *alternatives])).isdisjoint(map(column_key, row)):
                table = _collect(path, [name.strip() for name in row], numbered)
                return replace(table, separator=separator)
            if not seen or (len(seen) == 1 and len(row) > 1):
                seen = row
    raise InputError(
        f"{path} has no column '{key}'. {suggestion(key, seen)} "
        "Correct the name in the config, or add the column."
    )


def _collect(path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> Table:
    cells, numbers = [], []
    for number, row in rows:
        row = [cell.strip() for cell in row]
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, row {number} has {len(row)} cells, but the header has {len(header)}. "
                "Put quotes around any cell that holds the separator."
            )
        if any(row):
            cells.append(row[: len(header)] + [""] * (len(header) - len(row)))
            numbers.append(number)
    if not cells:
        raise InputError(f"{path} has a header but no rows.")
    return Table(path, header, np.array(cells, dtype=object), np.array(numbers))


def _delimited(path: Path) -> _Readings:
    """The file's rows under each usual separator; only the true one yields the key column."""
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for separator in ",;\t|":
        yield separator, _split(path, text, separator)


def _split(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # A quote that is never closed swallows the rest of the file, this last line included.
    end = "\0end"
    rows = csv.reader(io.StringIO(f"{text}\n{end}"), delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(rows, start=1):
        if row == [end]:
            return
        if row and row[-1].endswith(end):
            raise InputError(f"{path}, row {number} opens a quote that is never closed. Close it.")
        yield row


def _excel(path: Path) -> _Readings:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False)
    except Exception as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as .xlsx or CSV.") from error
    for sheet in sheets.values():
        yield "", _as_text(sheet.itertuples(index=False))


def _parquet(path: Path) -> _Readings:
    try:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a Parquet file ({error}). Export it again.") from error
    frame = frame.reset_index(drop=frame.index.names == [None])
    yield "", _as_text([list(frame.columns), *frame.itertuples(index=False)])


def _as_text(rows: Iterable[Sequence[object]]) -> Iterator[list[str]]:
    for row in rows:
        yield ["" if pd.isna(cell) is True else str(cell) for cell in row]


_READERS: dict[str, Callable[[Path], _Readings]] = {
    ".xlsx": _excel,
    ".xlsm": _excel,
    ".xls": _excel,
    ".ods": _excel,
    ".parquet": _parquet,
}


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a CSV in which no text cell is a formula to a spreadsheet."""
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        safe[column] = [_FORMULA.sub(r"'\1", c) if isinstance(c, str) else c for c in frame[column]]
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def unescape(cell: str) -> str:
    """Undo what `write_table` did to a text cell."""
    return _ESCAPED_FORMULA.sub(r"\1", cell)
