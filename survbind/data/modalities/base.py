"""What every kind of modality provides."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from survbind.data.patients import Input, Side
from survbind.data.streaming import MemoryBudget
from survbind.encoders import FeatureStore
from survbind.io.paths import paths_in, remedy_for_absent
from survbind.io.tables import MISSING_VALUE, Table

Schema = dict[str, Any]
"""What a modality was in training (its columns, width or encoder), which new data must match."""


@dataclass(frozen=True)
class Context:
    """What a modality may need while it loads."""

    name: str
    store: FeatureStore
    device: torch.device
    memory: MemoryBudget = field(default_factory=MemoryBudget)


class Modality(ABC):
    """A named input that any patient may lack.

    Args:
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    encodes = False
    """Whether loading runs an encoder. These load last, when all else is known to be sound."""

    def __init__(
        self, table: str | None = None, side: Side | None = None, hub: bool = False
    ) -> None:
        if hub and side is None:
            raise ValueError("a hub needs a side: set `side` to image or text")
        self.table = table
        self.side = side
        self.hub = hub

    @abstractmethod
    def columns(self, header: list[str], schema: Schema) -> list[str]:
        """The columns that it reads, of a table with this header apart from the id."""

    @abstractmethod
    def check(self, table: Table, schema: Schema) -> np.ndarray:
        """Refuse bad cells and missing files, cheaply, and say who appears to have the modality."""

    @abstractmethod
    def load(self, table: Table, schema: Schema, context: Context) -> Input:
        """Read every row. An empty `schema` is filled in; a filled one is enforced."""


def named_files(table: Table, column: str, rows: np.ndarray | None = None) -> list[list[Path]]:
    """The paths in each cell, separated by `;` and relative to the table."""
    cells = table.text(column, MISSING_VALUE)
    cells = cells if rows is None else np.where(rows, cells, "")
    return [paths_in(cell, table.path.parent) for cell in cells]


def existing_files(table: Table, column: str) -> list[list[Path]]:
    """Those that are there. A cell of free text has none."""
    return [list(filter(os.path.exists, own)) for own in named_files(table, column)]


def listed_files(
    table: Table, column: str, rows: np.ndarray | None = None, folders: bool = False
) -> list[list[Path]]:
    """The files that each cell names, all of which must exist."""
    files, found = named_files(table, column, rows), os.path.exists if folders else os.path.isfile
    absent = [[file for file in listed if not found(file)] for listed in files]
    if any(absent):
        first = next(filter(None, absent))[0]
        is_folder = os.path.isdir(first)  # noqa: PTH112 (a name may be too long for pathlib)
        hint = "Name its files, separated by ';'." if is_folder else remedy_for_absent(first)
        table.forbid(
            np.array([bool(listed) for listed in absent]),
            column,
            f"names {'a folder' if is_folder else 'a file that does not exist'}: {first}",
            f"{hint} Correct it, or empty the cell if there is no file.",
        )
        return [list(filter(found, listed)) for listed in files]
    return files
