"""From a cohort and its modalities to `Input`s, with every cheap check before any slow work."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from survbind import problems
from survbind.data.acquisition import Cutoff
from survbind.data.cohort import Cohort
from survbind.data.inspection import inspect_modality, placeholder
from survbind.data.modalities import Columns, Context, Features, Modality, Schema, Text
from survbind.data.modalities.base import existing_files
from survbind.data.outcome_copies import screen_columns
from survbind.data.patients import Input, Records
from survbind.data.shared_files import SHORT_REPORT, forbid_shared_files
from survbind.data.streaming import MemoryBudget
from survbind.encoders import FeatureStore
from survbind.io.headers import surely_an_outcome
from survbind.io.tables import Table, column_key

log = logging.getLogger(__name__)


class Sources:
    """Each modality's table, joined to the cohort and checked.

    Args:
        schemas: Those of a trained model, whose modalities this cohort may lack altogether.
        forbidden: Columns that must not be inputs, such as the outcome.
        cutoff: Empties the rows that were acquired too late.
    """

    def __init__(
        self,
        cohort: Cohort,
        modalities: Mapping[str, Modality],
        schemas: dict[str, Schema],
        forbidden: list[str],
        cutoff: Cutoff,
    ) -> None:
        self.cohort, self.modalities = cohort, modalities
        self.schemas = copy.deepcopy(schemas)
        self.tables: dict[str, Table] = {}
        self.listed: dict[str, np.ndarray] = {}
        self._is_training = cutoff.labelled and not schemas
        dates = list(cutoff.acquired.values())
        for name, modality in modalities.items():
            schema = self.schemas.setdefault(name, {})
            self.tables[name] = _blank(cohort.table, [])
            self.listed[name] = np.zeros(len(cohort), dtype=bool)
            with problems.step():
                table = _table_of(name, modality, schema, cohort, forbidden, dates)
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
                listed = self.listed[name] & (name in use)
                inspected = listed.any() and inspect_modality(modality, table, schema, context)
                inputs[name] = inspected or placeholder(listed)
                if not inspected:
                    continue
            if name in use and (empty := (self.listed[name] & ~inputs[name].present).sum()):
                log.warning(
                    "%s: patients who lack it, as their files give nothing: %d.", name, empty
                )
            values = inputs[name].values
            if self._is_training and isinstance(modality, Columns) and isinstance(values, Records):
                screen_columns(table, modality.names(schema), values, self.cohort.outcomes)
        return {name: inputs[name] for name in names}


def _table_of(
    name: str,
    modality: Modality,
    schema: Schema,
    cohort: Cohort,
    forbidden: list[str],
    dates: list[str],
) -> Table:
    trained = bool(schema)
    if trained and modality.table and not cohort.side_path(modality.table).is_file():
        log.warning(
            "There is no %s, so no patient has '%s'.", cohort.side_path(modality.table), name
        )
        return _blank(cohort.table, modality.columns([], schema))

    table = cohort.join(modality.table) if modality.table else cohort.table
    set_aside = set(map(column_key, ["", cohort.id_column, *dates]))
    columns = modality.columns([c for c in table.header if column_key(c) not in set_aside], schema)
    # A side table that is taken whole often has other endpoints, which nobody chose as inputs.
    whole = isinstance(modality, Columns) and modality.numeric is None and not trained
    for column in columns:
        if column_key(column) in map(column_key, forbidden):
            problems.report(
                f"{table.path}: column '{column}' is the id or the outcome, so as an input of "
                f"'{name}' it would be leakage. List that modality's columns without it."
            )
        elif whole and modality.table and surely_an_outcome(column):
            problems.report(
                f"{table.path}: column '{column}' is named as an outcome, so as an input of "
                f"'{name}' it would be leakage. Remove it, or list that modality's `numeric`."
            )
    if trained and not any(column in table for column in columns):
        log.warning("%s has no column '%s', so no patient has '%s'.", table.path, columns[0], name)
        return _blank(table, columns)
    return table


def _is_long(report: Path) -> bool:
    return report.is_file() and report.stat().st_size > SHORT_REPORT


def _blank(table: Table, columns: list[str]) -> Table:
    return replace(table, header=columns, cells=np.full((len(table), len(columns)), "", object))
