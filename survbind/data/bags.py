"""Bags of vectors, one a patient, held end to end with no padding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from survbind.data.streaming import StoredVectors

_LONG_BAG = 1024  # vectors; beyond this, a CPU spends less on a call than on a copy


@dataclass(init=False)
class PackedBags:
    """A batch's vectors end to end. Vector `i` belongs to patient `owner[i]` of the batch.

    Each patient's vectors are next to each other, in the order of their files. `places` is as in
    `Bags`. Long bags may be given as `pieces`, one a patient, and are then joined only on demand.
    """

    owner: Tensor
    present: Tensor
    places: np.ndarray | None

    def __init__(
        self,
        vectors: Tensor | list[Tensor],
        owner: Tensor,
        present: Tensor,
        places: np.ndarray | None = None,
    ) -> None:
        self.owner, self.present, self.places = owner, present, places
        self.pieces = vectors if isinstance(vectors, list) else []
        if isinstance(vectors, Tensor):
            self.vectors = vectors

    @cached_property
    def vectors(self) -> Tensor:
        return torch.cat(self.pieces)

    def to(self, device: torch.device) -> PackedBags:
        if self.pieces and device.type == "cpu":
            return self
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

    @property
    def on_cpu(self) -> bool:
        return isinstance(self.vectors, StoredVectors) or self.vectors.is_cpu

    @property
    def centre(self) -> np.ndarray:
        """The mean of the bags' means. A mean of all vectors beside it could single out a bag."""
        return self.means[self.present].mean(axis=0, dtype=np.float64)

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
        places = None if self.places is None else self.places[rows]
        labels = torch.from_numpy(owner), torch.from_numpy(taken > 0), places
        if not (self.on_cpu and len(rows) > _LONG_BAG * self.present.sum()):
            vectors = self._read(rows)
            return PackedBags(vectors, *labels).to(vectors.device)
        pieces = []
        for start, length, own in zip(
            self.starts, self.lengths, np.split(rows, np.cumsum(taken)), strict=False
        ):
            if isinstance(self.vectors, Tensor) and len(own) == length:
                pieces.append(self.vectors[start : start + length])
            else:
                pieces.append(self._read(own))
        return PackedBags(pieces, *labels)

    def mapped(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Bags:
        """These bags alone, held in memory, with each vector replaced by a function of it."""
        starts, vectors = np.cumsum(self.lengths) - self.lengths, None
        for rows in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // 2**13)) + 1):
            packed, start = self.take(rows).pack(), starts[rows[0]]
            for part in map(function, packed.pieces or [packed.vectors]):
                if vectors is None:
                    vectors = part.new_empty(self.lengths.sum(), part.shape[1], dtype=dtype)
                vectors[start : start + len(part)] = part
                start += len(part)
        assert vectors is not None
        return Bags(vectors, starts, self.lengths, self.means)

    def _read(self, rows: np.ndarray) -> Tensor:
        if isinstance(self.vectors, StoredVectors):
            return self.vectors.read(rows)
        index = torch.from_numpy(rows).to(self.vectors.device, non_blocking=True)
        return self.vectors.index_select(0, index)


def bag_means(vectors: Tensor, owner: Tensor, patients: int) -> Tensor:
    """The mean of each patient's packed vectors, and zero for a patient who has none."""
    sums = vectors.new_zeros(patients, vectors.shape[1]).index_add(0, owner, vectors)
    return sums / torch.bincount(owner, minlength=patients).clamp(min=1)[:, None]
