"""Vectors that stay in their files, for cohorts beyond memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from survbind.errors import InputError
from survbind.io.features import read_features

_T = TypeVar("_T")


@dataclass
class MemoryBudget:
    """The bytes that features may still take."""

    left: float = np.inf

    def claim(self, size: int) -> bool:
        if size > self.left:
            return False
        self.left -= size
        return True


@dataclass(frozen=True)
class StoredVectors:
    """The vectors of some files, numbered end to end."""

    files: list[Path]
    lengths: np.ndarray
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.lengths.sum()), self.width

    def read(self, rows: np.ndarray) -> Tensor:
        """The given vectors, of which those of one file are next to each other."""
        ends = np.cumsum(self.lengths)
        file_of = np.searchsorted(ends, rows, side="right")
        vectors = torch.empty(len(rows), self.width)
        bounds = np.flatnonzero(np.diff(file_of, prepend=-1, append=-1))
        for start, stop in pairwise(bounds):
            file = file_of[start]
            bag = read_features(self.files[file])
            if bag.shape != (self.lengths[file], self.width):
                raise InputError(f"{self.files[file]} changed during the run. Start it again.")
            own = rows[start:stop] - (ends[file] - len(bag))
            if len(own) == len(bag) == len(rows):
                return torch.from_numpy(bag)
            bag.take(own, axis=0, out=vectors.numpy()[start:stop], mode="clip")
        return vectors


def prefetched(items: Iterable[_T]) -> Iterator[_T]:
    """The same items, with the next one made on a thread while this one is in use."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, source, None)
            yield item
