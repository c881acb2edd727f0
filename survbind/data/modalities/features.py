"""Ready feature files."""

from collections import Counter

import numpy as np

from survbind.data.bags import Bags
from survbind.data.modalities.base import Context, Modality, Schema, listed_files
from survbind.data.patients import Input, Side
from survbind.errors import InputError
from survbind.io.features import read_features
from survbind.io.tables import Table


class Features(Modality):
    """Bags of vectors in `.h5` (CLAM, TRIDENT, STAMP), `.pt` or `.npy` files.

    Args:
        column: Names each patient's files, separated by `;`. Their vectors form one bag.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    def __init__(
        self, column: str, table: str | None = None, side: Side | None = None, hub: bool = False
    ) -> None:
        super().__init__(table, side, hub)
        self.column = column

    def columns(self, header: list[str], schema: Schema) -> list[str]:
        return [self.column]

    def check(self, table: Table, schema: Schema) -> np.ndarray:
        return np.array([bool(files) for files in listed_files(table, self.column)])

    def load(self, table: Table, schema: Schema, context: Context) -> Input:
        bags: list[np.ndarray | None] = []
        widths: Counter[int] = Counter()
        first_of_width: dict[int, str] = {}
        for row, files in enumerate(listed_files(table, self.column)):
            parts = []
            for file in files:
                try:
                    part = read_features(file)
                except InputError as error:
                    raise InputError(f"{table.place(row, self.column)}: {error}") from error
                if len(part):
                    parts.append(part)
                    widths[part.shape[1]] += 1
                    first_of_width.setdefault(
                        part.shape[1], f"{table.place(row, self.column)}: {file}"
                    )
            bags.append(np.concatenate(parts) if parts and len(widths) == 1 else None)

        others = "the model was trained on" if schema else "most other files have"
        width = schema.setdefault("width", max(widths, key=widths.__getitem__, default=1))
        if odd := [found for found in widths if found != width]:
            raise InputError(
                f"{first_of_width[odd[0]]} has vectors of width {odd[0]}, but {others} width "
                f"{width}. Extract all of '{context.name}' with one encoder."
            )
        return Input(Bags.gather(bags, width), side=self.side, hub=self.hub)
