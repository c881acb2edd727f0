"""The cohort table: ids, outcomes, side tables, and the record of who was left out."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from survbind.io.tables import Table, label_key, read_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cohort:
    """The rows of the main table that are still in the study."""

    table: Table
    id_column: str
    left_out: list[tuple[str, str]]
    listed_ids: frozenset[str]

    @classmethod
    def read(cls, path: Path, id_column: str, unique: bool = True) -> Cohort:
        table = read_table(path, id_column)
        return cls(table, id_column, [], frozenset(_ids(table, id_column, unique)))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ids(self) -> np.ndarray:
        return self.table.raw(self.id_column)

    def without(self, unwanted: np.ndarray, reason: str) -> Cohort:
        left_out = self.left_out + [(id_, reason) for id_ in self.ids[unwanted]]
        return replace(self, table=self.table.take(np.flatnonzero(~unwanted)), left_out=left_out)

    def side_path(self, name: str) -> Path:
        return self.table.path.parent / Path(name).expanduser()

    def join(self, name: str) -> Table:
        """A side table with one row for each patient here: blank for those whom it lacks."""
        side = read_table(self.side_path(name), self.id_column)
        ids = _ids(side, self.id_column, unique=True)
        if (unknown := np.array([id_ not in self.listed_ids for id_ in ids])).any():
            self._refuse_respelled_ids(side, unknown)
            log.warning(
                "%s: %d of %d rows have an id that %s lacks, and are left out.",
                *(side.path, unknown.sum(), len(side), self.table.path.name),
            )
        return side.take(pd.Index(ids).get_indexer(self.ids))

    def _refuse_respelled_ids(self, side: Table, unknown: np.ndarray) -> None:
        """A spreadsheet turns 007 into 7, and that patient would silently lose the modality."""
        ids = side.raw(self.id_column)
        unmatched = {_loose(id_): id_ for id_ in self.listed_ids - set(ids)}
        respelled = unknown & np.array([_loose(id_) in unmatched for id_ in ids])
        if respelled.any():
            original = unmatched[_loose(ids[respelled][0])]
            problem = f"is written '{original}' in {self.table.path.name}"
            side.refuse(respelled, self.id_column, problem, "Write ids alike in both tables.")


def _loose(id_: str) -> str:
    return label_key(id_).lstrip("0")


def _ids(table: Table, column: str, unique: bool) -> np.ndarray:
    ids = table.raw(column)
    if (blank := ids == "").any():
        table.refuse(blank, column, "needs an id", "Fill it in, or remove the row.")
    if unique and (repeated := pd.Index(ids).duplicated()).any():
        first = table.row_numbers[np.argmax(ids == ids[repeated][0])]
        remedy = "Give each patient one row. A cell may name several files, separated by ';'."
        table.refuse(repeated, column, f"is a duplicate of the id in row {first}", remedy)
    return ids
