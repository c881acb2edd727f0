"""From a cohort and its modalities to `Input`s, with every cheap check before any slow work."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from survbind.data.cohort import Cohort
from survbind.data.modalities import Context, Modality, Schema
from survbind.data.patients import Input
from survbind.data.streaming import MemoryBudget
from survbind.encoders import FeatureStore
from survbind.errors import InputError
from survbind.io.tables import Table, column_key

log = logging.getLogger(__name__)


class Sources:
    """Each modality's table, joined to the cohort and checked.

    Args:
        schemas: Those of a trained model, whose modalities this cohort may lack altogether.
        forbidden: Columns that must not be inputs, such as the outcome.
    """

    def __init__(
        self,
        cohort: Cohort,
        modalities: Mapping[str, Modality],
        schemas: dict[str, Schema],
        forbidden: list[str],
    ) -> None:
        self.modalities = modalities
        self.schemas = copy.deepcopy(schemas)
        self.tables: dict[str, Table] = {}
        self.listed: dict[str, np.ndarray] = {}
        for name, modality in modalities.items():
            schema = self.schemas.setdefault(name, {})
            self.tables[name] = _table_of(name, modality, schema, cohort, forbidden)
            self.listed[name] = modality.check(self.tables[name], schema)

    def load(
        self,
        names: list[str],
        use: list[str],
        store: FeatureStore,
        device: torch.device,
        memory: float = np.inf,
    ) -> dict[str, Input]:
        """The named modalities. No patient has those that are not in `use`."""
        inputs, budget = {}, MemoryBudget(memory)
        for name in sorted(names, key=lambda name: self.modalities[name].encodes):
            table = self.tables[name]
            table = table if name in use else _blank(table, table.header)
            context = Context(name, store, device, budget)
            inputs[name] = self.modalities[name].load(table, self.schemas[name], context)
            if name in use and (empty := (self.listed[name] & ~inputs[name].present).sum()):
                log.warning("%s: %d patients have only empty files, and so lack it.", name, empty)
        return {name: inputs[name] for name in names}


def _table_of(
    name: str, modality: Modality, schema: Schema, cohort: Cohort, forbidden: list[str]
) -> Table:
    trained = bool(schema)
    if trained and modality.table and not cohort.side_path(modality.table).is_file():
        log.warning(
            "There is no %s, so no patient has '%s'.", cohort.side_path(modality.table), name
        )
        return _blank(cohort.table, modality.columns([], schema))

    table = cohort.join(modality.table) if modality.table else cohort.table
    header = [c for c in table.header if c and column_key(c) != column_key(cohort.id_column)]
    columns = modality.columns(header, schema)
    if leaked := [c for c in columns if column_key(c) in map(column_key, forbidden)]:
        raise InputError(
            f"{table.path}: column '{leaked[0]}' is the id or the outcome, so it cannot be an "
            f"input of '{name}'. List that modality's columns without it."
        )
    if trained and not any(column in table for column in columns):
        log.warning("%s has no column '%s', so no patient has '%s'.", table.path, columns[0], name)
        return _blank(table, columns)
    return table


def _blank(table: Table, columns: list[str]) -> Table:
    return replace(table, header=columns, cells=np.full((len(table), len(columns)), "", object))
