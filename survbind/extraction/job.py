"""Raw inputs into the feature store, by any number of processes that never talk to each other.

Each process walks the same list, and claims what is neither stored nor claimed. It waits for the
others only when it holds no claim, and takes over the files of any that die.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from filelock import BaseFileLock, Timeout
from tqdm.auto import tqdm

from survbind.errors import InputError
from survbind.extraction.base import Extracted, Extractor
from survbind.extraction.entries import Entries, Source

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_LOG_FILE_SECONDS = 30


@dataclass
class Outcome:
    """What became of each input. `extracted` by this process, and `empty`, are among `entries`."""

    entries: dict[Path, Path] = field(default_factory=dict)
    extracted: set[Path] = field(default_factory=set)
    empty: set[Path] = field(default_factory=set)
    failures: dict[Path, InputError] = field(default_factory=dict)


@dataclass(frozen=True)
class _Claim:
    source: Source
    entry: Path
    lock: BaseFileLock


class Job:
    """One process's part in extracting a list of inputs."""

    def __init__(self, extractor: Extractor, entries: Entries, device: torch.device) -> None:
        self.extractor, self.entries, self.device = extractor, entries, device
        self.outcome = Outcome()
        self._claims: dict[Path, _Claim] = {}
        self._progress: tqdm | None = None
        self._counting = threading.Lock()  # an extractor may draw paths in another thread

    def run(self, paths: Iterable[Path]) -> Outcome:
        """Return once every input is in the store, or is known to be bad."""
        waiting = [path for path in dict.fromkeys(paths) if not self._settled(path)]
        name, stored = self.entries.modality, len(self.outcome.entries)
        log.info("%s: %d inputs in the feature store, %d to extract.", name, stored, len(waiting))
        interval = 0.1 if sys.stderr.isatty() else _LOG_FILE_SECONDS
        with tqdm(
            desc=name,
            total=len(waiting),
            unit="file",
            smoothing=0,
            mininterval=interval,
            maxinterval=interval,
            disable=not waiting or log.getEffectiveLevel() > logging.WARNING,
        ) as self._progress:
            while waiting:
                self._extract_unclaimed(waiting)
                done = self.outcome.entries.keys() | self.outcome.failures.keys()
                if waiting := [path for path in waiting if path not in done]:
                    time.sleep(_POLL_SECONDS)
        self.entries.add_to_index(self.outcome.entries)
        return self.outcome

    def _extract_unclaimed(self, paths: list[Path]) -> None:
        claimed = (path for path in paths if self._claim(path))
        try:
            # With nothing to claim, no encoder is loaded.
            if first := next(claimed, None):
                for path, result in self.extractor.extract(chain([first], claimed), self.device):
                    self._finish(self._claims[path], result)
                    self._claims.pop(path).lock.release()
            assert not self._claims, "the extractor drew a path and gave no result for it"
        finally:
            while self._claims:
                self._claims.popitem()[1].lock.release()

    def _settled(self, path: Path) -> bool:
        """Whether the input is stored or is bad, as far as can be told without reading it."""
        try:
            entry = self.entries.known(Source.of(path, self.extractor))
        except InputError as error:
            self._fail(path, error)
            return True
        return entry is not None and self._adopt(path, entry)

    def _claim(self, path: Path) -> bool:
        """Whether this process is now the one that has to extract the input."""
        lock = self.entries.lock(path)
        refusal = None
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            refusal = error  # a read-only store may yet hold the features of a copied file
        try:
            source = Source.of(path, self.extractor)
            entry = self.entries.known(source) or self.entries.identify(source)
            wanted = not self._adopt(path, entry)
        except InputError as error:
            self._fail(path, error)
            wanted = False
        if not wanted:
            lock.release()
        elif refusal:
            raise self.entries.store.unwritable(refusal) from refusal
        else:
            self._claims[path] = _Claim(source, entry, lock)
        return wanted

    def _finish(self, claim: _Claim, result: Extracted | InputError) -> None:
        path = claim.source.path
        try:
            self._require_sound(claim.source, result)
        except InputError as error:
            self._fail(path, error)
            return
        assert isinstance(result, Extracted)
        self.entries.write(claim.entry, result)
        self.outcome.extracted.add(path)
        self._record(path, claim.entry, len(result.features))

    def _require_sound(self, source: Source, result: Extracted | InputError) -> None:
        if Source.of(source.path, self.extractor) != source:
            raise InputError(
                f"{source.path} changed while it was read. Run again once it is fully copied."
            )
        if isinstance(result, InputError):
            raise result
        if not np.isfinite(result.features).all():
            raise InputError(
                f"{source.path} gave NaN or infinite features. Check it, and the encoder's weights."
            )

    def _adopt(self, path: Path, entry: Path) -> bool:
        if (vectors := self.entries.store.count(entry)) is not None:
            self._record(path, entry, vectors)
        return vectors is not None

    def _record(self, path: Path, entry: Path, vectors: int) -> None:
        self.outcome.entries[path] = entry
        if not vectors:
            self.outcome.empty.add(path)
        self._advance()

    def _fail(self, path: Path, error: InputError) -> None:
        # A fresh error, since the traceback of the original would keep the file's pixels alive.
        self.outcome.failures[path] = InputError(str(error))
        with tqdm.external_write_mode(sys.stderr):
            log.warning("%s: %s", self.entries.modality, error)
        self._advance()

    def _advance(self) -> None:
        if self._progress is not None:
            with self._counting:
                self._progress.update()
