"""The cohort table: ids, outcomes, side tables, and the record of who was left out."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from survbind import problems
from survbind.cautions import caution
from survbind.data.joining import with_columns
from survbind.errors import InputError, suggestion
from survbind.io.outcomes import Outcomes
from survbind.io.patterns import match_files
from survbind.io.tables import Table, label_key, likely_header, read_table

log = logging.getLogger(__name__)

ROW_NUMBER = "(row number)"
"""The id column of a table that has none."""


@dataclass(frozen=True)
class Cohort:
    """The rows of the main table that are still in the study."""

    table: Table
    id_column: str
    left_out: list[tuple[str, str]]
    listed_ids: frozenset[str]
    outcomes: Outcomes

    @classmethod
    def read(cls, path: Path, id_column: str, unique: bool = True) -> Cohort:
        return cls.of(read_patients(path, id_column), id_column, unique)

    @classmethod
    def of(cls, table: Table, id_column: str, unique: bool = True) -> Cohort:
        ids = frozenset(_ids(table, id_column, unique))
        return cls(table, id_column, [], ids, Outcomes.unknown(len(table)))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ids(self) -> np.ndarray:
        return self.table.raw(self.id_column)

    def among(self, ids: np.ndarray) -> np.ndarray:
        """Which rows have one of the ids. NumPy's `isin` would compare every pair of them."""
        return pd.Index(self.ids).isin(ids)

    def only(self, ids: list[str]) -> Cohort:
        """The rows of these patients, who must all be in the table."""
        for unknown in (id_ for id_ in ids if id_ not in self.listed_ids):
            raise InputError(
                f"--patients names '{unknown}', which is not in column '{self.id_column}' of "
                f"{self.table.path}. {suggestion(unknown, sorted(self.listed_ids))}"
            )
        return self.take(np.flatnonzero(self.among(np.array(ids))))

    def without(self, unwanted: np.ndarray, reason: str) -> Cohort:
        left_out = self.left_out + [(id_, reason) for id_ in self.ids[unwanted]]
        return replace(self.take(np.flatnonzero(~unwanted)), left_out=left_out)

    def take(self, rows: np.ndarray) -> Cohort:
        return replace(self, table=self.table.take(rows), outcomes=self.outcomes.take(rows))

    def with_files(self, patterns: Mapping[str, list[str]], required: bool) -> Cohort:
        """Add a column of files for each name pattern, unless the table has one of that name."""
        table = self.table
        for column, own in patterns.items():
            pattern = ", ".join(own)
            if column in table:
                tell = log.warning if required else log.info
                tell("%s has a column '%s', so %s is not used.", table.path, column, pattern)
                continue
            matches = match_files(own, self.listed_ids, table.path.parent)
            where = f"data.files.{column} ({pattern}, beside {table.path})"
            for file, owners in matches.ambiguous.items():
                problems.report(
                    f"{where}: {file} could belong to {' or '.join(owners)}. Rename it, or make "
                    "the pattern stricter."
                )
            if not matches.files:
                (problems.report if required else log.warning)(
                    f"{where} matches no patient's file. Check the pattern and the ids, or name "
                    f"the files in a column '{column}'."
                )
            # New patients' files often lie among everyone else's.
            if unmatched := [f for f in matches.unmatched if required or self._may_own(f)]:
                caution(
                    f"{where}: {len(unmatched)} files match no id, and are left out. The first: "
                    f"{', '.join(unmatched[:5])}.",
                    f"{len(unmatched)} files of '{column}' match no patient, and are left out.",
                )
            cells = np.array([";".join(matches.files.get(id_, [])) for id_ in self.ids], object)
            table = with_columns(table, {column: cells})
        return replace(self, table=table)

    def side_path(self, name: str) -> Path:
        return self.table.path.parent / Path(name).expanduser()

    def join(self, name: str) -> Table:
        """A side table with one row for each patient here: blank for those whom it lacks."""
        side = read_table(self.side_path(name), self.id_column)
        ids = _ids(side, self.id_column, unique=True)
        if (unknown := np.array([id_ not in self.listed_ids for id_ in ids])).any():
            self._refuse_respelled_ids(side, unknown)
            rows = f"{unknown.sum()} of {len(side)} rows"
            caution(
                f"{side.path}: {rows} have an id that {self.table.path.name} lacks, such as "
                f"'{ids[unknown][0]}', and are left out.",
                f"{rows} of a side table match no patient, and are left out.",
            )
        row_of = {id_: row for row, id_ in enumerate(ids)}
        return side.take(np.array([row_of.get(id_, -1) for id_ in self.ids], dtype=int))

    def _may_own(self, file: str) -> bool:
        name = label_key(file)
        return any(id_ in name for id_ in self._loose_ids)

    @cached_property
    def _loose_ids(self) -> set[str]:
        return set(map(loose_id, self.listed_ids))

    def _refuse_respelled_ids(self, side: Table, unknown: np.ndarray) -> None:
        """A spreadsheet turns 007 into 7, and that patient would silently lose the modality."""
        ids = side.raw(self.id_column)
        unmatched = {loose_id(id_): id_ for id_ in self.listed_ids - set(ids)}
        respelled = unknown & np.array([loose_id(id_) in unmatched for id_ in ids])
        if respelled.any():
            original = unmatched[loose_id(ids[respelled][0])]
            problem = f"is written '{original}' in {self.table.path.name}"
            side.forbid(respelled, self.id_column, problem, "Write ids alike in both tables.")


def read_patients(path: Path, id_column: str) -> Table:
    """The main table. An `id_column` of `ROW_NUMBER` is added, with 1 for the first patient."""
    if id_column != ROW_NUMBER:
        return read_table(path, id_column)
    table = read_table(path, max(likely_header(path), key=len))
    return with_columns(table, {ROW_NUMBER: np.arange(1, len(table) + 1).astype(str)})


def loose_id(id_: str) -> str:
    """What is left of an id after a spreadsheet or a typist has been at it."""
    return label_key(id_).lstrip("0")


def _ids(table: Table, column: str, unique: bool) -> np.ndarray:
    ids = table.raw(column)
    table.forbid(ids == "", column, "needs an id", "Fill it in, or remove the row.")
    if unique and (repeated := pd.Index(ids).duplicated() & (ids != "")).any():
        first = table.row_numbers[np.argmax(ids == ids[repeated][0])]
        remedy = "Give each patient one row. A cell may name several files, separated by ';'."
        table.forbid(repeated, column, f"is a duplicate of the id in row {first}", remedy)
    return ids
