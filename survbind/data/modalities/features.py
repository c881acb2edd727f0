"""Ready feature files."""

import logging
import re
from pathlib import Path

import numpy as np
import torch

from survbind import problems
from survbind.data.bags import Bags
from survbind.data.modalities.base import Context, Modality, Schema, listed_files
from survbind.data.patients import Input, Side
from survbind.data.streaming import MemoryBudget, StoredVectors
from survbind.errors import InputError
from survbind.io.features import read_coords, read_features
from survbind.io.tables import Table

log = logging.getLogger(__name__)


class Features(Modality):
    """Bags of vectors in `.h5` (CLAM, TRIDENT, STAMP), `.pt` or `.npy` files.

    Args:
        column: Names each patient's files, separated by `;`. Their vectors form one bag.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    def __init__(
        self, column: str, table: str | None = None, side: Side | None = None, hub: bool = False
    ) -> None:
        super().__init__(table, side, hub)
        self.column = column

    def columns(self, header: list[str], schema: Schema) -> list[str]:
        return [self.column]

    def check(self, table: Table, schema: Schema) -> np.ndarray:
        return np.array([bool(files) for files in listed_files(table, self.column)])

    def inspect_file(self, path: Path) -> None:
        """Raise `InputError` if one of the named files could not be used."""
        read_features(path)

    def feature_files(self, table: Table, schema: Schema, context: Context) -> list[list[Path]]:
        """Each row's feature files, in the order in which its cell names their sources."""
        return listed_files(table, self.column)

    def load(self, table: Table, schema: Schema, context: Context) -> Input:
        reader = _BagReader(context.memory)
        for row, files in enumerate(self.feature_files(table, schema, context)):
            reader.add(files, table.place(row, self.column))
        for fact, found in reader.facts.items():
            _require_one(fact, found, schema, context.name)
        return Input(reader.bags(schema.setdefault("width", 1)), side=self.side, hub=self.hub)


class _BagReader:
    """Reads each file once. The vectors are kept for as long as all of them fit in memory."""

    def __init__(self, memory: MemoryBudget) -> None:
        self.memory = memory
        self.kept: bytearray | None = bytearray()  # grows in place, so memory is not needed twice
        self.lengths: list[int] = []
        self.means: list[np.ndarray] = []
        self.files: list[Path] = []
        self.places: list[np.ndarray] = []
        self.facts: dict[str, dict[object, list[str]]] = {"width": {}, "named_encoder": {}}

    def add(self, files: list[Path], place: str) -> None:
        parts = [part for file in files if len(part := self._read(file, place))]
        # Files of several widths are refused once all have been seen.
        parts = parts if len(self.facts["width"]) == 1 else []
        bag = np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)
        self.lengths.append(0 if bag is None else len(bag))
        if bag is None:
            return
        self.means.append(bag.mean(axis=0))
        if self.kept is not None and self.memory.claim(bag.nbytes):
            self.kept += np.ascontiguousarray(bag).data
        elif self.kept is not None:
            self.memory.left += len(self.kept)
            self.kept = None

    def bags(self, width: int) -> Bags:
        places = np.concatenate(self.places or [np.empty((0, 3))])
        lengths = np.array(self.lengths, dtype=np.int64)
        means = np.zeros((len(lengths), width), dtype=np.float32)
        means[lengths > 0] = np.reshape(self.means, (-1, width))
        vectors: torch.Tensor | StoredVectors
        if self.kept is None:
            log.info("The features exceed half of data.memory_gb, so they stream from their files.")
            vectors = StoredVectors(self.files, np.array([len(own) for own in self.places]), width)
        else:
            vectors = torch.from_numpy(np.frombuffer(self.kept, np.float32).reshape(-1, width))
        located = places if np.isfinite(places[:, 1]).any() else None
        return Bags(vectors, np.cumsum(lengths) - lengths, lengths, means, located)

    def _read(self, file: Path, place: str) -> np.ndarray:
        try:
            vectors = read_features(file)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        if len(vectors):
            coords, attributes = read_coords(file)
            # STAMP ends the name with a hash of its own code, which changes with each release.
            encoder = str(attributes.get("encoder", attributes.get("extractor", "")))
            facts = vectors.shape[1], re.sub(r"-[0-9a-f]{8}$", "", encoder)
            for found, value in zip(self.facts.values(), facts, strict=True):
                if value:
                    found.setdefault(value, []).append(f"{place}: {file}")
            self.places.append(_places(len(self.files), coords, len(vectors)))
            self.files.append(file)
        return vectors


def _places(file: int, coords: np.ndarray | None, count: int) -> np.ndarray:
    """Tools store pixels or microns, so a tile's width is taken as the commonest step."""
    places = np.full((count, 3), np.nan, dtype=np.float32)
    places[:, 0] = file
    if coords is not None and coords.shape == (count, 2):
        steps = np.abs(np.diff(coords[np.lexsort(coords.T)].astype(float), axis=0)).max(axis=1)
        sizes, counts = np.unique(steps[steps > 0].round(1), return_counts=True)
        places[:, 1:] = coords / (sizes[counts.argmax()] if sizes.any() else 1)
    return places


def _require_one(fact: str, found: dict[object, list[str]], schema: Schema, name: str) -> None:
    if not found:
        return
    others = "the model was trained on" if fact in schema else "most other files have"
    usual = schema.setdefault(fact, max(found, key=lambda value: len(found[value])))
    label = "width {}" if fact == "width" else "the encoder '{}'"
    refusals = [
        f"{place} has vectors of {label.format(odd)}, but {others} {label.format(usual)}. "
        f"Extract all of '{name}' with one encoder."
        for odd, places in found.items()
        if odd != usual
        for place in places
    ]
    for refusal in refusals:
        problems.report(refusal)
    if refusals:
        raise InputError(refusals[0])
