"""A table's cells.

Every cell is text, and becomes a number only when a caller asks for one, so an id keeps its
leading zeros and a stray word in a numeric column is an error.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np

from survbind import problems
from survbind.errors import InputError, suggestion
from survbind.io.numbers import GROUPED, decimal_mark, gap_codes, parse_numbers

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", "--", "'--", "unknown", "missing"}
    | {"not available", "not reported", "[not available]", "[unknown]", "[not evaluated]"}
    | {"[not applicable]", "[discrepancy]", "unk"}
)
YES, NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")
# These can be a category (no treatment, receptor-negative), but never a number or a file.
MISSING_VALUE = MISSING | {"none", "-", ".", "\N{EN DASH}", "\N{EM DASH}"}

UNNAMED = "???"
"""What `init` writes for a column that only the user can name."""


def missing_column(path: Path, column: str, header: list[str]) -> InputError:
    hint = suggestion(column, header) if any(header) else "It is empty."
    if column == UNNAMED:
        return InputError(f"Replace each {UNNAMED} in the config with a column of {path}. {hint}")
    remedy = "Rename or add the column, or correct any setting that names it."
    return InputError(f"{path} has no column '{column}'. {hint} {remedy}")


def column_key(name: str) -> str:
    """What two spellings of a header have in common: `Patient ID` is `patient_id`."""
    return re.sub(r"[\s_]+", "_", folded(name).strip())


@dataclass(frozen=True)
class Table:
    """Text cells, and the row number that a spreadsheet shows for each row."""

    path: Path
    header: list[str]
    cells: np.ndarray
    row_numbers: np.ndarray
    separator: str = ""
    taken_from: Table | None = field(default=None, repr=False)

    @property
    def whole(self) -> Table:
        """The file's table. All of its rows show how it writes numbers and dates."""
        return self.taken_from or self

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
            taken_from=self.whole,
        )

    def blanked(self, rows: np.ndarray) -> Table:
        """The same table with the marked rows emptied."""
        cells = np.where(rows[:, None], "", self.cells)
        return replace(self, cells=cells, taken_from=self.whole)

    def raw(self, column: str) -> np.ndarray:
        positions = self._positions.get(column_key(column))
        if not positions:
            raise missing_column(self.path, column, self.header)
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

    def filled(self, column: str) -> np.ndarray:
        """Which cells hold something that could be a number, a date or a file."""
        return self.text(column, MISSING_VALUE) != ""

    def labels(self, column: str) -> np.ndarray:
        """The column as categories, so that `Male.` is `male` and `2.0` is `2`."""
        return np.array([label_key(cell) for cell in self.text(column)], dtype=object)

    def numbers(self, column: str, cells: np.ndarray | None = None) -> np.ndarray:
        """The column, or `cells` cut from it, as finite floats with NaN for a missing value."""
        mark = self.whole.mark if cells is None or decimal_mark(cells, "") == "." else ","
        cells = self.text(column, MISSING_VALUE) if cells is None else cells
        values = parse_numbers(cells, mark)
        if (unread := (cells != "") & np.isnan(values)).any():
            unclear = unread & np.array([bool(GROUPED.fullmatch(cell)) for cell in cells])
            self.forbid(
                unclear,
                column,
                "is not a plain number: its separator could mark decimals or thousands",
                "Save numbers with a decimal point and no thousands separator.",
            )
            remedy = "Correct it, or leave the cell empty."
            self.forbid(unread & ~unclear, column, "is not a finite number", remedy)
        return values

    def forbid_codes(
        self, values: np.ndarray, column: str, otherwise: str, usual: Sequence[float] = ()
    ) -> None:
        """Refuse those of the column's numbers that stand for none."""
        problem = "lies far from the column's other numbers, like a code for a missing value"
        self.forbid(
            gap_codes(values, usual), column, problem, f"Empty those cells, or {otherwise}."
        )

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, row {self.row_numbers[row]}, column '{column}'"

    def refuse(self, faulty: np.ndarray, column: str, problem: str, remedy: str) -> NoReturn:
        """Raise for the first faulty row, and name the next few."""
        raise InputError(self._complaint(faulty, column, problem, remedy))

    def forbid(self, faulty: np.ndarray, column: str, problem: str, remedy: str) -> None:
        """Refuse the faulty rows, if any. While problems are collected, the caller goes on."""
        if faulty.any():
            problems.report(self._complaint(faulty, column, problem, remedy))

    def _complaint(self, faulty: np.ndarray, column: str, problem: str, remedy: str) -> str:
        first, *others = np.flatnonzero(faulty).tolist()
        cells, listed = self.raw(column), [_some(self.row_numbers[others], 8)]
        if problems.collecting():
            rows_of: dict[str, list[int]] = {}
            for row in others:
                rows_of.setdefault(cells[row], []).append(self.row_numbers[row])
            listed = [f"{_some(rows, 20)} '{cell[:80]}'" for cell, rows in rows_of.items()]
        more = f" (also row{'s' * (len(others) > 1)} {_some(listed, 200)})" if others else ""
        shown = f"'{cells[first][:80]}'" if cells[first] else "the empty cell"
        return f"{self.place(first, column)}: {shown} {problem}{more}. {remedy}"

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(column_key(name), []).append(position)
        return positions

    @cached_property
    def mark(self) -> str:
        return decimal_mark(self.cells, self.separator)


def _some(items: Sequence[object] | np.ndarray, most: int) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def folded(text: str) -> str:
    """Without case, and with one spelling of each accented or full-width letter."""
    return unicodedata.normalize("NFKC", text).casefold()


def label_key(cell: object) -> str:
    label = re.sub(r"(?<=[^\W\d])\.$", "", " ".join(folded(str(cell)).split()))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)
