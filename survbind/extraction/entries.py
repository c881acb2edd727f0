"""Where a raw input's features lie: `<modality>/v<format>-<key>/<its name>-<its hash>.h5`.

The hash is of every byte, so no entry can go stale and a copied cohort finds its features. It is
remembered for as long as the files keep their path, size and times, so a rerun reads none of them.
"""

import csv
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import BaseFileLock

from survbind.encoders.store import FeatureStore, content_key
from survbind.errors import InputError
from survbind.extraction.base import Extracted, Extractor
from survbind.io.atomic import atomic_path, write_text
from survbind.io.features import write_features
from survbind.io.tables import unescape, write_table

_HASH_LENGTH = 20
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,6}(\.gz)?$", re.I)


@dataclass(frozen=True)
class Source:
    """A raw input, and a signature that changes whenever one of its files is written to."""

    path: Path
    files: list[Path]
    signature: str

    @classmethod
    def of(cls, path: Path, extractor: Extractor) -> "Source":
        try:
            files = sorted(extractor.files_of(path))
            statuses = [(str(file.resolve()), file.stat()) for file in files]
        except OSError as error:
            raise _unreadable(path, error) from error
        facts = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses]
        return cls(path, files, content_key([str(path.resolve()), facts]))

    def hashes(self) -> list[str]:
        hashes = []
        try:
            for file in self.files:
                with file.open("rb") as stream:
                    hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
        except OSError as error:
            raise _unreadable(self.path, error) from error
        return sorted(hashes)


class Entries:
    """The part of the store that one extractor fills for one modality.

    Args:
        extractor: As it is when told nothing about particular files.
        supplied: What the user says of a file, such as its resolution. That is part of the address
            of the files that need it alone, so saying it of one file does not redo the others.
    """

    def __init__(
        self,
        store: FeatureStore,
        modality: str,
        extractor: Extractor,
        supplied: Callable[[Path], object] = lambda path: None,
    ) -> None:
        self.store, self.modality = store, modality
        self.extractor, self.supplied = extractor, supplied
        key = extractor.key()
        self.folder, self.encoder = store.folder(modality, key), f"survbind-{key}"

    def known(self, source: Source) -> Path | None:
        """The source's address, if that can be told without reading it."""
        with suppress(OSError, UnicodeError):
            if len(digest := self._memo(source).read_text()) == _HASH_LENGTH:
                return self._entry(source, digest)
        return None

    def identify(self, source: Source) -> Path:
        """The source's address, from its content."""
        digest = content_key([source.hashes(), self._needed(source.path)])[:_HASH_LENGTH]
        # Only time is lost if this fails, so a store that is read-only still serves its entries.
        with suppress(OSError):
            write_text(self._memo(source), digest)
        return self._entry(source, digest)

    def lock(self, path: Path) -> BaseFileLock:
        return self.store.lock(self.modality, [self.folder.name, str(path.resolve())])

    def write(self, entry: Path, extracted: Extracted) -> None:
        try:
            if extracted.thumbnail is not None:
                with atomic_path(thumbnail_of(entry)) as scratch:
                    extracted.thumbnail.convert("RGB").save(scratch, "JPEG", quality=85)
            # The features come last, since it is they that mark the input as done.
            write_features(
                entry, extracted.features, extracted.coords, extracted.attributes, self.encoder
            )
        except OSError as error:
            raise self.store.unwritable(error) from error

    def add_to_index(self, entries: Mapping[Path, Path]) -> None:
        """List each source's path beside its entry in `index.csv`, for people and other tools."""
        index = self.folder / "index.csv"
        rows = {str(source.resolve()): entry.name for source, entry in entries.items()}
        if not rows.items() <= _read_index(index).items():
            with suppress(OSError), self.lock(index):
                rows = _read_index(index) | rows
                write_table(index, pd.DataFrame(rows.items(), columns=["source", "features"]))

    def _memo(self, source: Source) -> Path:
        name = content_key([source.signature, self.supplied(source.path)])
        return self.folder.parent / ".hashes" / name

    def _needed(self, path: Path) -> object:
        if (supplied := self.supplied(path)) is not None:
            try:
                self.extractor.inspect(path)
            except InputError:
                return supplied
        return None

    def _entry(self, source: Source, digest: str) -> Path:
        stem = re.sub(r"[^\w.-]+", "_", _SUFFIX.sub("", source.path.name)).lstrip(".")
        return self.folder / f"{stem.encode()[:160].decode(errors='ignore')}-{digest}.h5"


def thumbnail_of(entry: Path) -> Path:
    return entry.with_suffix(".jpg")


def _read_index(index: Path) -> dict[str, str]:
    if not index.is_file():
        return {}
    with index.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return {unescape(row[0]): unescape(row[1]) for row in rows if len(row) == 2}


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be read ({error}). Check its disk and its permissions.")
