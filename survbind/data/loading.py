"""From a cohort and its modalities to `Input`s, with every cheap check before any slow work."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from survbind import problems
from survbind.cautions import caution
from survbind.data.acquisition import Cutoff
from survbind.data.cohort import Cohort
from survbind.data.inspection import inspect_modality, placeholder
from survbind.data.joining import wherever_they_are, with_columns
from survbind.data.modalities import Columns, Context, Features, Modality, Schema, Text
from survbind.data.modalities.base import existing_files
from survbind.data.outcome_copies import screen_columns
from survbind.data.patients import Input, Records
from survbind.data.screening import Screen, how_to_allow, listed
from survbind.data.shared_files import SHORT_REPORT, forbid_shared_files
from survbind.data.streaming import MemoryBudget
from survbind.encoders import FeatureStore
from survbind.errors import InputError, suggestion
from survbind.io.headers import surely_an_outcome
from survbind.io.tables import Table, column_key

log = logging.getLogger(__name__)

CodedPatients = dict[tuple[str, str, str], set[str]]
"""For a modality, a categorical column and a declared code, the ids of those who have it."""


class Sources:
    """Each modality's table, joined to the cohort and checked.

    Args:
        schemas: Those of a trained model, whose modalities this cohort may lack altogether.
        forbidden: Columns that must not be inputs, such as the outcome.
        cutoff: Empties the rows that were acquired too late.
        allow_missing: The columns and modalities that a trained model may do without.
        is_training_table: Whether a trained model was trained on this very table.
    """

    def __init__(
        self,
        cohort: Cohort,
        modalities: Mapping[str, Modality],
        schemas: dict[str, Schema],
        forbidden: list[str],
        cutoff: Cutoff,
        allow_missing: Sequence[str] = (),
        is_training_table: bool = False,
    ) -> None:
        self.cohort, self.modalities = cohort, modalities
        self.schemas = copy.deepcopy(schemas)
        self.tables: dict[str, Table] = {}
        self.listed: dict[str, np.ndarray] = {}
        self.coded: CodedPatients = {}
        self._is_training = cutoff.labelled and not schemas
        self._forbidden, self._dates = forbidden, list(cutoff.acquired.values())
        self._allowed = set(map(column_key, allow_missing))
        self._is_training_table = is_training_table
        for name, modality in modalities.items():
            self.tables[name] = _blank(cohort.table, [])
            self.listed[name] = np.zeros(len(cohort), dtype=bool)
            with problems.step():
                schema = self.schemas.setdefault(name, {})
                table = self._trained_table(name) if schema else self._training_table(name)
                self.tables[name], self.listed[name] = table, modality.check(table, schema)
                if (late := cutoff.late(name, self.listed[name], table, cohort.table)).any():
                    self.tables[name] = table.blanked(late)
                    self.listed[name] = self.listed[name] & ~late

    def forbid_shared_files(self, names: list[str], allowed: bool) -> None:
        for name in names:
            modality, table = self.modalities[name], self.tables[name]
            if isinstance(modality, Features | Text) and modality.column in table:
                files, is_text = existing_files(table, modality.column), isinstance(modality, Text)
                if is_text:
                    files = [[f for f in own if _is_long(f)] for own in files]
                # Two patients' reports can be one form, filled in alike.
                ids, copies = self.cohort.ids, not is_text
                forbid_shared_files(table, modality.column, files, ids, allowed, copies)

    def load(
        self,
        names: list[str],
        use: list[str],
        store: FeatureStore,
        device: torch.device,
        memory: float = np.inf,
    ) -> dict[str, Input]:
        """The named modalities. No patient has those that are not in `use`.

        While problems are being collected nothing is encoded: an input may only say who has it.
        """
        inputs, budget = {}, MemoryBudget(memory)
        for name in sorted(names, key=lambda name: self.modalities[name].encodes):
            modality, table, schema = self.modalities[name], self.tables[name], self.schemas[name]
            table = table if name in use else _blank(table, table.header)
            context = Context(name, store, device, budget)
            if not problems.collecting():
                inputs[name] = modality.load(table, schema, context)
            else:
                has = self.listed[name] & (name in use)
                inspected = has.any() and inspect_modality(modality, table, schema, context)
                inputs[name] = inspected or placeholder(has)
                if not inspected:
                    continue
            if name in use and (empty := (self.listed[name] & ~inputs[name].present).sum()):
                caution(f"{name}: patients who lack it, as their files give nothing: {empty}.")
            records = inputs[name].values
            if not (isinstance(modality, Columns) and isinstance(records, Records)):
                continue
            if self._is_training:
                screen_columns(table, modality.names(schema), records, self.cohort.outcomes)
            elif "ranges" in schema:
                allowed = partial(self._is_allowed, name)
                screen = Screen(table, schema["numeric"], modality.categorical, schema, allowed)
                screen.check(records, self._is_training_table)
        return {name: inputs[name] for name in names}

    def _training_table(self, name: str) -> Table:
        modality, cohort = self.modalities[name], self.cohort
        table = cohort.join(modality.table) if modality.table else cohort.table
        set_aside = set(map(column_key, ["", cohort.id_column, *self._dates]))
        header = [column for column in table.header if column_key(column) not in set_aside]
        # A side table that is taken whole often has other endpoints, which nobody chose as inputs.
        whole = isinstance(modality, Columns) and modality.numeric is None and modality.table
        for column in self._columns(name, table.path, header):
            if whole and surely_an_outcome(column):
                problems.report(
                    f"{table.path}: column '{column}' is named as an outcome, so as an input of "
                    f"'{name}' it would be leakage. Remove it, or list that modality's `numeric`."
                )
        return self._decoded(name, table)

    def _trained_table(self, name: str) -> Table:
        modality, cohort, table = self.modalities[name], self.cohort, self.cohort.table
        columns = self._columns(name, table.path, [])
        lacking = f"{table.path} has no column '{columns[0]}'"
        if modality.table:
            path = cohort.side_path(modality.table)
            side = cohort.join(modality.table) if path.is_file() else None
            # Two tables' columns of one name, such as labs of two days, are not each other's.
            taken = {
                column_key(column)
                for other, own in self.modalities.items()
                if own.table != modality.table and self.schemas.get(other)
                for column in own.columns([], self.schemas[other])
            }
            own_names = (column for column in columns if column_key(column) not in taken)
            free = not self._is_training_table and any(column in table for column in own_names)
            table = wherever_they_are(columns, side, table) if free else side or _blank(table, [])
            lacking = f"{path} has no column '{columns[0]}'" if side else f"There is no {path}"

        absent = [column for column in columns if column not in table]
        if len(absent) == len(columns):
            log.warning("%s, so no patient has '%s'.", lacking, name)
            return _blank(table, columns)
        if refused := [column for column in absent if not self._is_allowed(name, column)]:
            raise InputError(
                f"{table.path} has no column {listed(refused)}, which the model uses. "
                f"{suggestion(refused[0], table.header)} Rename or add it. {how_to_allow(refused)}"
            )
        blanks = dict.fromkeys(absent, np.full(len(table), "", object))
        return with_columns(self._decoded(name, table), blanks)

    def _columns(self, name: str, path: Path, header: list[str]) -> list[str]:
        """The columns that a modality reads, less any that it must not."""
        columns = self.modalities[name].columns(header, self.schemas[name])
        forbidden = set(map(column_key, self._forbidden))
        for column in (column for column in columns if column_key(column) in forbidden):
            problems.report(
                f"{path}: column '{column}' is the id or the outcome, so as an input of "
                f"'{name}' it would be leakage. List that modality's columns without it."
            )
        return [column for column in columns if column_key(column) not in forbidden]

    def _decoded(self, name: str, table: Table) -> Table:
        if not isinstance(modality := self.modalities[name], Columns):
            return table
        categorical = set(map(column_key, modality.categorical))
        for column, code, rows in modality.coded_rows(table):
            if code and column_key(column) in categorical:
                self.coded[name, column, code] = set(self.cohort.ids[rows])
        return with_columns(table, modality.decoded(table))

    def _is_allowed(self, name: str, column: str) -> bool:
        return not self._allowed.isdisjoint(map(column_key, [name, column]))


def _is_long(report: Path) -> bool:
    return report.is_file() and report.stat().st_size > SHORT_REPORT


def _blank(table: Table, columns: list[str]) -> Table:
    return replace(table, header=columns, cells=np.full((len(table), len(columns)), "", object))
