"""Numeric and categorical table columns."""

import hashlib
from collections.abc import Iterator

import numpy as np

from survbind import problems
from survbind.data.modalities.base import Context, Modality, Schema
from survbind.data.patients import MISSING_CATEGORY, Input, Records, Side
from survbind.errors import suggestion
from survbind.io.cells import MISSING, NO, YES
from survbind.io.tables import Table, column_key, label_key

ASSAY_WIDTH = 200
"""Beyond it, columns are genes or the like, and hold no clinician's gaps or codes."""

Codes = dict[str, dict[str, bool | float | str | None]]
# YAML reads a bare `yes` as true, so each stands for the other.
_BOOLEANS = {"true": list(YES[1:]), "false": list(NO[1:])}


class Columns(Modality):
    """Table columns, with gaps. A patient with none of them lacks the modality.

    Args:
        numeric: Columns of numbers. In a side table, the default is all that are not categorical.
        categorical: Columns of categories. An ordinal column, such as stage, may be in both lists.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
        codes: For any column, what some of its cells mean: a number, a category, or null for a gap.
            `{nodes: {none: 0, 99: null}, margin: {"": no surgery}}`, where `""` is the empty cell.
    """

    def __init__(
        self,
        numeric: list[str] | None = None,
        categorical: list[str] | None = None,
        table: str | None = None,
        side: Side | None = None,
        hub: bool = False,
        codes: Codes | None = None,
    ) -> None:
        super().__init__(table, side, hub)
        if not (numeric or categorical or (table and numeric is None)):
            raise ValueError("Columns needs `numeric`, `categorical`, or a side `table`")
        self.numeric = numeric
        self.categorical = categorical or []
        self.codes = {
            column: {str(code): meaning for code, meaning in own.items()}
            for column, own in (codes or {}).items()
        }
        for column, own in self.codes.items():
            if any(isinstance(meaning, bool) for meaning in own.values()):
                raise ValueError(
                    f"in the codes of '{column}', put yes, no, true or false in quotes"
                )
            if joined := [code for code, meaning in own.items() if meaning is None and ":" in code]:
                raise ValueError(f"in the codes of '{column}', '{joined[0]}' needs a space after :")
            if gaps := MISSING & {m.casefold() for m in own.values() if isinstance(m, str)}:
                raise ValueError(
                    f"in the codes of '{column}', '{min(gaps)}' would be read as a gap. Write null "
                    "for a gap, or give the category another name"
                )

    def columns(self, header: list[str], schema: Schema) -> list[str]:
        columns = list(dict.fromkeys(self._numeric(header, schema) + self.categorical))
        keys = set(map(column_key, columns)) if self.codes else set()
        for name in (name for name in self.codes if column_key(name) not in keys):
            hint = suggestion(name, columns)
            problems.report(f"`codes` names '{name}', which is not among its columns. {hint}")
        return columns

    def names(self, schema: Schema) -> list[str]:
        """The column behind each number, and then each category, of its records."""
        return [*schema["numeric"], *self.categorical]

    def check(self, table: Table, schema: Schema) -> np.ndarray:
        return self._read(table, schema).present

    def load(self, table: Table, schema: Schema, context: Context) -> Input:
        return Input(self._read(table, schema), side=self.side, hub=self.hub)

    def coded_rows(self, table: Table) -> Iterator[tuple[str, str, np.ndarray]]:
        """Each column and declared code, and the rows of `table` that have it."""
        for column in filter(table.__contains__, self.codes):
            labels = np.array([label_key(cell) for cell in table.raw(column)], dtype=object)
            for code in self.codes[column]:
                spellings = _BOOLEANS.get(code, [label_key(code)])
                # A patient whom a side table lacks has no cell, and so no blank either.
                yield column, code, np.isin(labels, spellings) & (table.row_numbers > 0)

    def decoded(self, table: Table) -> dict[str, np.ndarray]:
        """The cells of each column that has `codes`, with their meanings in their place."""
        cells: dict[str, np.ndarray] = {}
        for column, code, rows in self.coded_rows(table):
            meaning = self.codes[column][code]
            own = cells.setdefault(column, table.raw(column).copy())
            own[rows] = "" if meaning is None else label_key(meaning)
        return cells

    def _numeric(self, header: list[str], schema: Schema) -> list[str]:
        if "numeric" not in schema:
            schema["numeric"] = self.numeric or []
            if self.numeric is None and self.table:
                categorical = set(map(column_key, self.categorical))
                schema["numeric"] = [name for name in header if column_key(name) not in categorical]
        return schema["numeric"]

    def _read(self, table: Table, schema: Schema) -> Records:
        numbers = np.full((len(table), len(schema["numeric"])), np.nan, dtype=np.float32)
        for position, column in enumerate(schema["numeric"]):
            with problems.step():
                values = table.numbers(column)
                _forbid_none(table, column, np.isnan(values))
                if len(schema["numeric"]) <= ASSAY_WIDTH:
                    usual = schema["ranges"][position] if "ranges" in schema else ()
                    meant = [
                        m for m in self.codes.get(column, {}).values() if isinstance(m, int | float)
                    ]
                    undeclared = np.where(np.isin(values, meant), np.nan, values)
                    table.forbid_codes(undeclared, column, "declare them under `codes`", usual)
                huge = np.abs(values) > 1e30
                table.forbid(huge, column, "is too large", "Correct it, or leave the cell empty.")
                numbers[~huge, position] = values[~huge]
        categories = np.full((len(table), len(self.categorical)), MISSING_CATEGORY, dtype=np.int64)
        for position, column in enumerate(self.categorical):
            with problems.step():
                categories[:, position] = [_category_code(label) for label in table.labels(column)]
        present = ~np.isnan(numbers).all(1) | (categories != MISSING_CATEGORY).any(1)
        return Records(numbers, categories, present)


def _forbid_none(table: Table, column: str, gaps: np.ndarray) -> None:
    none = gaps.copy()
    none[gaps] = [cell.casefold() == "none" for cell in table.raw(column)[gaps]]
    remedy = (
        f"Say which in the modality's settings: `codes: {{{column}: {{none: 0}}}}` for zero, or "
        "`{none: null}` for a gap."
    )
    table.forbid(none, column, "could mean zero, or a value that was not recorded", remedy)


def _category_code(label: str) -> int:
    """A hash, so that a saved model holds none of the table's words."""
    if not label:
        return MISSING_CATEGORY
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=6).digest()) + 1
