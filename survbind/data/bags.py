"""Bags of vectors, one a patient, held in one tensor with no padding."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor


@dataclass
class PackedBags:
    """A batch's vectors end to end. Vector `i` belongs to patient `owner[i]` of the batch."""

    vectors: Tensor
    owner: Tensor
    present: Tensor

    def to(self, device: torch.device) -> PackedBags:
        return PackedBags(self.vectors.to(device), self.owner.to(device), self.present.to(device))


@dataclass(frozen=True)
class Bags:
    """Patient `i` has `vectors[starts[i] : starts[i] + lengths[i]]`, which may be nothing.

    Subsets share `vectors`. Each bag's mean is kept, so that fitting a linear model to a fold
    needs no further pass over the vectors.
    """

    vectors: Tensor
    starts: np.ndarray
    lengths: np.ndarray
    means: np.ndarray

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

    def take(self, rows: np.ndarray) -> Bags:
        return Bags(
            self.vectors,
            self.starts[rows],
            self.lengths[rows],
            self.means[rows],
        )

    def sample(self, most: int = 50_000) -> np.ndarray:
        """Evenly spaced vectors of every bag, about `most` in all."""
        taken = np.minimum(self.lengths, -(-most // self.present.sum()))
        bags = zip(self.starts, self.lengths, taken, strict=True)
        rows = np.concatenate(
            [start + np.arange(n) * length // max(n, 1) for start, length, n in bags]
        )
        return self.vectors[torch.from_numpy(rows)].cpu().numpy()

    def to(self, device: torch.device) -> Bags:
        return replace(self, vectors=self.vectors.to(device))

    def pack(self) -> PackedBags:
        device = self.vectors.device
        total = int(self.lengths.sum())
        shifts = self.starts - (np.cumsum(self.lengths) - self.lengths)
        shift, lengths = torch.from_numpy(np.stack([shifts, self.lengths])).to(device)
        owner = torch.repeat_interleave(lengths, output_size=total)
        source = torch.arange(total, device=device) + shift[owner]
        return PackedBags(self.vectors.index_select(0, source), owner, lengths > 0)
