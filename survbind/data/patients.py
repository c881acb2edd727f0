"""What models see of a set of patients. Nothing here is fitted, and nothing here is an id."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from survbind.data.bags import Bags, PackedBags
from survbind.privacy import FEWEST_PATIENTS

Side = Literal["image", "text"]
MISSING_CATEGORY = 0
RARE_CATEGORY = -1
"""Stands for all of a column's rare categories, where together they have five patients."""


@dataclass(frozen=True)
class Records:
    """Table columns: numbers with NaN for a gap, and categories as hashes of their names."""

    numbers: np.ndarray
    categories: np.ndarray
    present: np.ndarray

    def take(self, rows: np.ndarray) -> Records:
        return Records(self.numbers[rows], self.categories[rows], self.present[rows])

    def levels(self) -> list[dict[int, int]]:
        """For each column, the categories that enough patients have, and how many have each."""
        found = []
        for cells in self.categories[self.present].T:
            codes, counts = np.unique(cells[cells != MISSING_CATEGORY], return_counts=True)
            common = counts >= FEWEST_PATIENTS
            levels = dict(zip(codes[common].tolist(), counts[common].tolist(), strict=True))
            if levels and (rare := int(counts[~common].sum())) >= FEWEST_PATIENTS:
                levels[RARE_CATEGORY] = rare
            found.append(levels)
        return found

    def without_rare_names(self) -> Records:
        """The same records, with one code for all the categories that have no level."""
        categories = self.categories.copy()
        for cells, levels in zip(categories.T, self.levels(), strict=True):
            cells[~np.isin(cells, [MISSING_CATEGORY, *levels])] = RARE_CATEGORY
        return replace(self, categories=categories)


@dataclass(frozen=True)
class Input:
    """One modality of a set of patients. Text has `words` too: counts of hashed terms."""

    values: Bags | Records
    words: csr_array | None = None
    side: Side | None = None
    hub: bool = False

    @property
    def present(self) -> np.ndarray:
        return self.values.present

    def take(self, rows: np.ndarray) -> Input:
        words = None if self.words is None else self.words[rows]
        return replace(self, values=self.values.take(rows), words=words)


@dataclass(frozen=True)
class Patients:
    """Inputs and outcomes. `rows` are positions in the cohort, and travel with every subset."""

    rows: np.ndarray
    time: np.ndarray
    event: np.ndarray
    inputs: dict[str, Input] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> Self:
        inputs = {name: modality.take(rows) for name, modality in self.inputs.items()}
        return replace(
            self, rows=self.rows[rows], time=self.time[rows], event=self.event[rows], inputs=inputs
        )

    def content_order(self) -> np.ndarray:
        """Positions that sort the patients by their data, and by no id, row or rare category."""
        return np.lexsort(self._sort_keys()[::-1])

    def signatures(self) -> dict[str, np.ndarray]:
        """Each patient's outcome and inputs as short texts, which are empty where there is none."""
        outcome = np.where(self.event, -1, 1) * (self.time + 1)
        numbers = {"(outcome)": outcome} | {
            name: np.where(own.present, fingerprints(own.values), np.nan)
            for name, own in self.inputs.items()
        }
        return {
            name: np.array(["" if np.isnan(value) else f"{value:.5g}" for value in own], object)
            for name, own in numbers.items()
        }

    def _sort_keys(self) -> list[np.ndarray]:
        inputs = (own.values for own in self.inputs.values())
        plain = (own.without_rare_names() if isinstance(own, Records) else own for own in inputs)
        return [np.nan_to_num(self.time, nan=-1), self.event, *map(fingerprints, plain)]

    def renumbered(self) -> Self:
        return replace(self, rows=np.arange(len(self)))

    @property
    def available(self) -> dict[str, np.ndarray]:
        """Who has each modality."""
        return {name: modality.present for name, modality in self.inputs.items()}

    @property
    def presence(self) -> np.ndarray:
        """Whether each patient (row) has each modality (column)."""
        return np.stack(list(self.available.values()), axis=1)

    @property
    def bags(self) -> dict[str, Bags]:
        return {n: m.values for n, m in self.inputs.items() if isinstance(m.values, Bags)}

    @property
    def records(self) -> dict[str, Records]:
        return {n: m.values for n, m in self.inputs.items() if isinstance(m.values, Records)}

    def pack(
        self, rows: np.ndarray, most: int | None = None, phase: float = 0.0
    ) -> dict[str, PackedBags | Records]:
        taken = {name: modality.values.take(rows) for name, modality in self.inputs.items()}
        return {
            n: own.pack(most, phase) if isinstance(own, Bags) else own for n, own in taken.items()
        }

    def without(self, name: str) -> Self:
        """The same patients, none of whom has this modality."""
        values, nobody = self.inputs[name].values, np.zeros(len(self), dtype=bool)
        if isinstance(values, Bags):
            values = replace(values, lengths=values.lengths * nobody)
        else:
            values = replace(values, present=nobody)
        return replace(self, inputs=self.inputs | {name: replace(self.inputs[name], values=values)})

    def resident_on(self, device: torch.device) -> Patients:
        """Move the bags to a GPU for good, if they leave half of its free memory for the model."""
        held = {name: bags.vectors for name, bags in self.bags.items()}
        waiting = {name: v for name, v in held.items() if isinstance(v, torch.Tensor) and v.is_cpu}
        needed = sum(vectors.nbytes for vectors in waiting.values())
        if device.type != "cuda" or needed > torch.cuda.mem_get_info(device)[0] / 2:
            return self
        moved = {
            name: replace(self.inputs[name], values=replace(self.bags[name], vectors=v.to(device)))
            for name, v in waiting.items()
        }
        return replace(self, inputs=self.inputs | moved)


def fingerprints(values: Bags | Records) -> np.ndarray:
    """A number for each patient, which two patients share only if their values are the same."""
    if isinstance(values, Bags):
        columns = np.column_stack([values.lengths, values.means])
    else:
        columns = np.hstack([np.nan_to_num(values.numbers, nan=np.e), values.categories % 9973])
    return (columns * np.log(np.arange(columns.shape[1]) + np.pi)).sum(axis=1) * values.present
