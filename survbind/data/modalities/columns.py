"""Numeric and categorical table columns."""

import hashlib

import numpy as np

from survbind import problems
from survbind.data.modalities.base import Context, Modality, Schema
from survbind.data.patients import MISSING_CATEGORY, Input, Records, Side
from survbind.data.respelling import rough_ranges, screen_categories, screen_numbers
from survbind.io.tables import Table, column_key

ASSAY_WIDTH = 200
"""Beyond it, columns are genes or the like, and hold no clinician's gaps or codes."""


class Columns(Modality):
    """Table columns, with gaps. A patient with none of them lacks the modality.

    Args:
        numeric: Columns of numbers. In a side table, the default is all that are not categorical.
        categorical: Columns of categories. An ordinal column, such as stage, may be in both lists.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    def __init__(
        self,
        numeric: list[str] | None = None,
        categorical: list[str] | None = None,
        table: str | None = None,
        side: Side | None = None,
        hub: bool = False,
    ) -> None:
        super().__init__(table, side, hub)
        if not (numeric or categorical or (table and numeric is None)):
            raise ValueError("Columns needs `numeric`, `categorical`, or a side `table`")
        self.numeric = numeric
        self.categorical = categorical or []

    def columns(self, header: list[str], schema: Schema) -> list[str]:
        return list(dict.fromkeys(self._numeric(header, schema) + self.categorical))

    def names(self, schema: Schema) -> list[str]:
        """The column behind each number, and then each category, of its records."""
        return [*schema["numeric"], *self.categorical]

    def check(self, table: Table, schema: Schema) -> np.ndarray:
        return self._read(table, schema).present

    def load(self, table: Table, schema: Schema, context: Context) -> Input:
        records = self._read(table, schema)
        if "categories" in schema:
            screen_categories(table, self.categorical, records.categories, schema["categories"])
        else:
            schema["categories"] = [np.unique(c).tolist() for c in records.categories.T]
        if "ranges" in schema:
            screen_numbers(table, schema["numeric"], records.numbers, schema["ranges"])
        else:
            schema["ranges"] = rough_ranges(records.numbers)
        return Input(records, side=self.side, hub=self.hub)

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
                if len(schema["numeric"]) <= ASSAY_WIDTH:
                    usual = schema["ranges"][position] if "ranges" in schema else ()
                    table.forbid_codes(values, column, "train with it as categorical alone", usual)
                huge = np.abs(values) > 1e30
                table.forbid(huge, column, "is too large", "Correct it, or leave the cell empty.")
                numbers[~huge, position] = values[~huge]
        categories = np.full((len(table), len(self.categorical)), MISSING_CATEGORY, dtype=np.int64)
        for position, column in enumerate(self.categorical):
            with problems.step():
                categories[:, position] = [_category_code(label) for label in table.labels(column)]
        present = ~np.isnan(numbers).all(1) | (categories != MISSING_CATEGORY).any(1)
        return Records(numbers, categories, present)


def _category_code(label: str) -> int:
    """A hash, so that a saved model holds none of the table's words."""
    if not label:
        return MISSING_CATEGORY
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=6).digest()) + 1
