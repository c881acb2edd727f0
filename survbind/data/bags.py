"""Bags of vectors, one a patient, held end to end with no padding."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from survbind.data.streaming import StoredVectors


@dataclass
class PackedBags:
    """A batch's vectors end to end. Vector `i` belongs to patient `owner[i]` of the batch.

    Each patient's vectors are next to each other, in the order of their files. `places` is as in
    `Bags`.
    """

    vectors: Tensor
    owner: Tensor
    present: Tensor
    places: np.ndarray | None = None

    def to(self, device: torch.device) -> PackedBags:
        parts = self.vectors, self.owner, self.present
        vectors, owner, present = (part.to(device, non_blocking=part.is_cpu) for part in parts)
        return PackedBags(vectors, owner, present, self.places)


@dataclass(frozen=True)
class Bags:
    """Patient `i` has `vectors[starts[i] : starts[i] + lengths[i]]`, which may be nothing.

    Subsets share `vectors`. Each bag's mean is kept, so that fitting a linear model to a fold
    needs no further pass over the vectors.

    Args:
        places: For each vector, the number of its file, and its x and y in tile widths. They are
            NaN in a file with no tile coordinates, and None if no file has any.
    """

    vectors: Tensor | StoredVectors
    starts: np.ndarray
    lengths: np.ndarray
    means: np.ndarray
    places: np.ndarray | None = None

    @classmethod
    def gather(cls, bags: list[np.ndarray | None], width: int) -> Bags:
        """Join the bags, emptying the list on the way so that memory is not needed twice."""
        lengths = np.array([0 if bag is None else len(bag) for bag in bags], dtype=np.int64)
        starts = np.cumsum(lengths) - lengths
        vectors = torch.empty(int(lengths.sum()), width)
        means = np.zeros((len(bags), width), dtype=np.float32)
        for patient in np.flatnonzero(lengths):
            bag, bags[patient] = bags[patient], None
            assert bag is not None
            vectors.numpy()[starts[patient] : starts[patient] + len(bag)] = bag
            means[patient] = bag.mean(axis=0)
        return cls(vectors, starts, lengths, means)

    @property
    def present(self) -> np.ndarray:
        return self.lengths > 0

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def streamed(self) -> bool:
        return isinstance(self.vectors, StoredVectors)

    def take(self, rows: np.ndarray) -> Bags:
        return replace(
            self, starts=self.starts[rows], lengths=self.lengths[rows], means=self.means[rows]
        )

    def sample(self, most: int = 50_000) -> np.ndarray:
        """Evenly spaced vectors of every bag, about `most` in all."""
        return self.pack(-(-most // self.present.sum())).vectors.cpu().numpy()

    def pack(self, most: int | None = None, phase: float = 0.0) -> PackedBags:
        """A longer bag than `most` gives that many, evenly spaced from `phase` (0 to 1) on."""
        taken = self.lengths if most is None else np.minimum(self.lengths, most)
        owner = np.repeat(np.arange(len(taken)), taken)
        steps = np.arange(len(owner)) - (np.cumsum(taken) - taken)[owner]
        if (taken < self.lengths).any():
            steps = ((steps + phase) * (self.lengths[owner] / taken[owner])).astype(np.int64)
        rows = self.starts[owner] + steps
        if isinstance(self.vectors, StoredVectors):
            vectors = self.vectors.read(rows)
        else:
            index = torch.from_numpy(rows).to(self.vectors.device, non_blocking=True)
            vectors = self.vectors.index_select(0, index)
        places = None if self.places is None else self.places[rows]
        packed = PackedBags(vectors, torch.from_numpy(owner), torch.from_numpy(taken > 0), places)
        return packed.to(vectors.device)
