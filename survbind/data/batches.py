"""Batches of packed patients, and each process's share of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from survbind.data.bags import PackedBags
from survbind.data.patients import Patients, Records
from survbind.data.streaming import prefetched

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
        """Positions and table columns stay behind, since a model looks at them on the CPU."""
        inputs = {
            n: v.to(device) if isinstance(v, PackedBags) else v for n, v in self.inputs.items()
        }
        return Batch(self.positions, self.share, inputs)


class Batches:
    """Every patient exactly once, in batches that do not depend on the number of processes.

    With a `size`, each pass is shuffled by the `seed` of the moment. With none, batches keep their
    order and hold a bounded number of vectors. `tiles` is the most in a shuffled batch.
    """

    def __init__(
        self,
        patients: Patients,
        size: int | None = None,
        seed: Callable[[], list[int]] = lambda: [0],
        rank: int = 0,
        world_size: int = 1,
        tiles: int | None = None,
    ) -> None:
        self.patients = patients
        self.size = size
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self.tiles = tiles

    @classmethod
    def for_trainer(
        cls, patients: Patients, size: int | None, trainer: Trainer | None, tiles: int | None = None
    ) -> "Batches":
        """This process's batches, shuffled alike in every process and anew in every epoch."""
        if trainer is None:
            return cls(patients, size, tiles=tiles)
        seed, rank, world_size = torch.initial_seed(), trainer.global_rank, trainer.world_size
        return cls(patients, size, lambda: [seed, trainer.current_epoch], rank, world_size, tiles)

    def __len__(self) -> int:
        return len(self._groups())

    def __iter__(self) -> Iterator[Batch]:
        phase = np.random.default_rng(self.seed()).random()
        batches = (self._batch(positions, phase) for positions in self._groups())
        streamed = any(bags.streamed for bags in self.patients.bags.values())
        # Lightning asks for the iterator before it has restored the epoch, so this is a generator.
        yield from prefetched(batches) if streamed else batches

    def _batch(self, positions: np.ndarray, phase: float) -> Batch:
        share, most = slice(self.rank, None, self.world_size), None
        if self.tiles and (bags := self.patients.bags.values()):
            most = _longest_within(np.concatenate([b.lengths[positions] for b in bags]), self.tiles)
        inputs = self.patients.pack(positions[share], most, phase)
        return Batch(torch.from_numpy(positions), share, inputs)

    def _groups(self) -> list[np.ndarray]:
        count = len(self.patients)
        vectors = sum((bags.lengths for bags in self.patients.bags.values()), np.ones(count, int))
        if self.size is None:
            passes = np.cumsum(vectors) // (_VECTORS_PER_PASS * self.world_size)
            return np.split(np.arange(count), np.flatnonzero(np.diff(passes)) + 1)
        # Every epoch has as many steps, which Lightning and the warm-up rely on.
        steps = -(-count // self.size)
        if self.tiles:
            steps = max(steps, -(-2 * np.minimum(vectors, self.tiles).sum() // self.tiles))
        order = np.random.default_rng(self.seed()).permutation(count)
        return np.array_split(order, min(steps, count))


def _longest_within(lengths: np.ndarray, budget: int) -> int | None:
    """The length to which the longest bags must be cut for all to fit, if any must."""
    if lengths.sum() <= budget:
        return None
    lengths = np.sort(lengths)
    even_shares = (budget - (np.cumsum(lengths) - lengths)) // np.arange(len(lengths), 0, -1)
    return max(1, int(even_shares[np.argmax(even_shares < lengths)]))
