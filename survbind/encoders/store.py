"""The feature store: `root/<modality>/<encoder key>/<input key>.h5`."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from filelock import BaseFileLock, FileLock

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

    def __post_init__(self) -> None:
        for folder in self.root.glob("*/v*-*"):
            found = re.fullmatch(r"v(\d+)-[0-9a-f]{32}", folder.name)
            if found and int(found[1]) > FORMAT_VERSION:
                raise InputError(
                    f"{folder} is in version {found[1]} of the feature store's format, and this "
                    f"survbind reads up to {FORMAT_VERSION}. Upgrade survbind, or choose another "
                    "folder with --data.features."
                )

    def folder(self, modality: str, encoder_key: str) -> Path:
        return self.root / modality / f"v{FORMAT_VERSION}-{encoder_key}"

    def entry(self, modality: str, encoder_key: str, content: object) -> Path:
        return self.folder(modality, encoder_key) / f"{content_key(content)}.h5"

    def lock(self, modality: str, work: object) -> BaseFileLock:
        """A claim on some work, which the system releases however its process ends."""
        return FileLock(self.root / modality / ".claims" / content_key(work), thread_local=False)

    def count(self, entry: Path) -> int | None:
        """The number of stored vectors, from the header. None if it is absent or damaged."""
        try:
            with h5py.File(entry, "r") as file:
                return len(file["features"])
        except (OSError, KeyError):
            return None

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
            raise self.unwritable(error) from error

    def unwritable(self, cause: OSError) -> InputError:
        return InputError(
            f"The feature store {self.root} cannot be written ({cause}). "
            "Free some space, or choose another folder with --data.features."
        )
