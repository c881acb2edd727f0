"""What models see of a set of patients. Nothing here is fitted, and nothing here is an id."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from survbind.data.bags import Bags, PackedBags

Side = Literal["image", "text"]
MISSING_CATEGORY = 0


@dataclass(frozen=True)
class Records:
    """Table columns: numbers with NaN for a gap, and categories as hashes of their names."""

    numbers: np.ndarray
    categories: np.ndarray
    present: np.ndarray

    def take(self, rows: np.ndarray) -> Records:
        return Records(self.numbers[rows], self.categories[rows], self.present[rows])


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
