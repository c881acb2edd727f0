"""Batches of packed patients, and each process's share of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from survbind.data.bags import PackedBags
from survbind.data.patients import Patients, Records

_VECTORS_PER_PASS = 2**14


@dataclass
class Batch:
    """`positions` are the whole batch's; `inputs` hold only this process's `share` of them."""

    positions: Tensor
    share: slice
    inputs: dict[str, PackedBags | Records]

    def __len__(self) -> int:
        return len(self.positions)

    def to(self, device: torch.device) -> "Batch":
        """Table columns stay behind: a model encodes them on the CPU."""
        inputs = {
            n: v.to(device) if isinstance(v, PackedBags) else v for n, v in self.inputs.items()
        }
        return Batch(self.positions.to(device), self.share, inputs)


class Batches:
    """Every patient exactly once, in batches that do not depend on the number of processes.

    With a `size`, each pass is shuffled by the `seed` of the moment. With none, batches keep their
    order and hold a bounded number of vectors.
    """

    def __init__(
        self,
        patients: Patients,
        size: int | None = None,
        seed: Callable[[], list[int]] = lambda: [0],
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.patients = patients
        self.size = size
        self.seed = seed
        self.rank = rank
        self.world_size = world_size

    @classmethod
    def for_trainer(
        cls, patients: Patients, size: int | None, trainer: Trainer | None
    ) -> "Batches":
        """This process's batches, shuffled alike in every process and anew in every epoch."""
        if trainer is None:
            return cls(patients, size)
        seed, rank, world_size = torch.initial_seed(), trainer.global_rank, trainer.world_size
        return cls(patients, size, lambda: [seed, trainer.current_epoch], rank, world_size)

    def __len__(self) -> int:
        return len(self._groups())

    def __iter__(self) -> Iterator[Batch]:
        share = slice(self.rank, None, self.world_size)
        for positions in self._groups():
            yield Batch(torch.from_numpy(positions), share, self.patients.pack(positions[share]))

    def _groups(self) -> list[np.ndarray]:
        count = len(self.patients)
        if self.size is not None:
            order = np.random.default_rng(self.seed()).permutation(count)
            return np.array_split(order, -(-count // self.size))
        vectors = sum((bags.lengths for bags in self.patients.bags.values()), np.ones(count, int))
        passes = np.cumsum(vectors) // (_VECTORS_PER_PASS * self.world_size)
        return np.split(np.arange(count), np.flatnonzero(np.diff(passes)) + 1)
