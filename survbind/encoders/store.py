"""The feature store: `root/<modality>/<encoder key>/<input key>.h5`."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from survbind.errors import InputError
from survbind.io.features import read_features, write_features

FORMAT_VERSION = 1


def content_key(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class FeatureStore:
    """Encoded inputs, addressed by what was encoded and by what encoded it.

    A changed input, weight or setting has another address, so no entry can go stale, and jobs
    that share a store can only ever write the same content to the same file.
    """

    root: Path

    def entry(self, modality: str, encoder_key: str, content: object) -> Path:
        folder = self.root / modality / f"v{FORMAT_VERSION}-{encoder_key}"
        return folder / f"{content_key(content)}.h5"

    def read(self, entry: Path) -> np.ndarray | None:
        """The stored bag, or None if it is absent or damaged and so has to be encoded."""
        try:
            return read_features(entry)
        except InputError:
            return None

    def write(self, entry: Path, bag: np.ndarray) -> None:
        try:
            write_features(entry, bag)
        except OSError as error:
            raise InputError(
                f"The feature store {self.root} cannot be written ({error}). "
                "Free some space, or choose another folder with --data.features."
            ) from error
