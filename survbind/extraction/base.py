"""What turns one kind of raw file into features."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image

from survbind.errors import InputError


@dataclass(frozen=True)
class Extracted:
    """One file's vectors. A file with nothing to encode has no rows.

    Args:
        coords: The first corner of each tile in level-0 pixels, or of each window in voxels.
        attributes: What is needed to place them, stored as attributes of `coords`.
        thumbnail: A picture of what was kept.
    """

    features: np.ndarray
    coords: np.ndarray
    attributes: dict[str, str | int | float | list[float]] = field(default_factory=dict)
    thumbnail: Image | None = None


class Extractor(ABC):
    """A way to cut files up, and a frozen encoder. Nothing is loaded until it is needed."""

    @abstractmethod
    def key(self) -> str:
        """Changes with the weights and with every setting that changes the features."""

    @abstractmethod
    def inspect(self, path: Path) -> None:
        """Read the header alone, and raise `InputError` if the file could not be extracted."""

    @abstractmethod
    def extract(
        self, paths: Iterable[Path], device: torch.device
    ) -> Iterator[tuple[Path, Extracted | InputError]]:
        """Each file's features, or why it has none, as soon as it is done.

        `paths` is drawn from lazily, and at most a few files ahead, since drawing claims a file.
        """

    def files_of(self, path: Path) -> list[Path]:
        """All the files that hold this input, such as the slices of a series."""
        return [path]
