"""What `check` does in place of loading a modality: it opens every file, and encodes none."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from survbind import problems
from survbind.data.modalities import Context, Features, Modality, Schema
from survbind.data.modalities.base import existing_files, named_files
from survbind.data.patients import Input, Records
from survbind.errors import InputError
from survbind.io.tables import Table

log = logging.getLogger(__name__)


def inspect_modality(
    modality: Modality, table: Table, schema: Schema, context: Context
) -> Input | None:
    """The input, if it is sound and needs no encoder."""
    if not isinstance(modality, Features):
        with problems.step():
            return None if modality.encodes else modality.load(table, schema, context)
        return None
    if not modality.encodes and _missing(table, modality.column).sum() == 0:
        # Sound files, as most are, are then read only once.
        with suppress(InputError):
            return modality.load(table, schema, context)
    bad = _inspect_files(modality, table) | _missing(table, modality.column)
    if not modality.encodes:
        with problems.step():
            modality.load(table.blanked(bad), schema, context)
    return None


def placeholder(present: np.ndarray) -> Input:
    """An input that only says who has the modality."""
    numbers = np.zeros((len(present), 1), dtype=np.float32)
    return Input(Records(numbers, np.empty((len(present), 0), dtype=np.int64), present))


def _missing(table: Table, column: str) -> np.ndarray:
    return np.array([not all(map(Path.is_file, own)) for own in named_files(table, column)])


def _inspect_files(modality: Features, table: Table) -> np.ndarray:
    """Report each file that could not be used, and mark its row."""

    def fault(path: Path) -> str:
        try:
            modality.inspect_file(path)
        except (InputError, OSError) as error:
            return str(error)
        return ""

    files = existing_files(table, modality.column)
    named = [(row, path) for row, own in enumerate(files) for path in own]
    skipped = getattr(modality, "unreadable", "error") == "missing"
    bad = np.zeros(len(table), dtype=bool)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for (row, _), found in zip(named, pool.map(fault, (p for _, p in named)), strict=True):
            if found:
                bad[row] = True
                tell = log.warning if skipped else problems.report
                tell(f"{table.place(row, modality.column)}: {found}")
    return bad
