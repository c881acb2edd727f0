"""Contributions beside what they belong to: tiles, windows, sections, words and columns."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from survbind.attribution.parts import Parts
from survbind.data import CohortDataModule
from survbind.data.modalities import Columns, Context, Features, Text
from survbind.data.modalities.base import listed_files
from survbind.data.modalities.imaging import Slides, Volumes
from survbind.data.modalities.raw import RawFiles
from survbind.data.modalities.text import count_terms, read_documents
from survbind.encoders.sections import split_sections, split_to_fit
from survbind.encoders.text import TextModel
from survbind.io.features import read_coords, read_features
from survbind.io.tables import Table

WHOLE_ROW = "(the row as a whole)"


@dataclass(frozen=True)
class Source:
    """One file of a bag, whose vectors are `rows` of it.

    Args:
        raw: The slide or scan, if the features were extracted from it here.
        side: Of a tile or window, in the units of its coordinates.
        spacing: Of a scan's voxels, in millimetres.
    """

    name: str
    kind: str
    rows: slice
    raw: Path | None = None
    side: float = 1.0
    spacing: float = 1.0


@dataclass(frozen=True)
class Evidence:
    """One patient's one modality. The `contribution`s of `items` sum to the modality's."""

    items: pd.DataFrame
    modality_attention: float
    sources: list[Source] = field(default_factory=list)
    words: pd.DataFrame | None = None


class Labeller:
    """Names the items of one modality of a loaded cohort."""

    def __init__(self, data: CohortDataModule, name: str) -> None:
        self.data, self.name, self.modality = data, name, data.modalities[name]

    def evidence(self, row: int, parts: Parts) -> Evidence:
        table = self.data.tables[self.name].take(np.array([row]))
        items = pd.DataFrame({"linear": parts.linear, "network": parts.network})
        sources: list[Source] = []
        words = None
        if isinstance(self.modality, Columns):
            items = _columns(items, table, self.modality.names(self.data.schemas[self.name]))
        else:
            items = items.assign(kind="vector", item=items.index, attention=parts.attention)
        if isinstance(self.modality, Text):
            items["kind"], items["text"] = "section", self._pieces(self.modality, table, len(items))
            in_sections, words = _words(list(items["text"]), parts.words)
            items["linear"] += in_sections
        if isinstance(self.modality, Features):
            sources, places = self._files(self.modality, table, row)
            items = items.drop(columns=["kind", "item"]).join(places)
        items["contribution"] = items["linear"] + items["network"]
        return Evidence(items, parts.modality_attention, sources, words)

    def _pieces(self, modality: Text, table: Table, count: int) -> list[str]:
        """The text behind each vector. The encoder is loaded only if it cut some section again."""
        documents = read_documents(table, modality.column)[0]
        sections = [s for text in documents for s in split_sections(text, modality.keywords)]
        return sections if len(sections) == count else split_to_fit(sections, self._encoder.fits)

    @cached_property
    def _encoder(self) -> TextModel:
        assert isinstance(self.modality, Text)
        return self.modality.encoder.load(torch.device("cpu"))

    @cached_property
    def _stored(self) -> dict[Path, Path]:
        """Where the store holds the features of each raw file that could be read."""
        if not isinstance(self.modality, RawFiles):
            return {}
        context = Context(self.name, self.data.store, torch.device("cpu"))
        return self.modality.store_files(self.data.tables[self.name], context).entries

    def _files(
        self, modality: Features, table: Table, row: int
    ) -> tuple[list[Source], pd.DataFrame]:
        paths = listed_files(table, modality.column, folders=True)[0]
        paths = [path for path in paths if path in self._stored] if self._stored else paths
        sources, places, start = [], [], 0
        for path in paths:
            file = self._stored.get(path, path)
            if not (count := len(read_features(file))):
                continue
            (coords, facts), rows = read_coords(file), slice(start, start + count)
            shape = () if coords is None else coords.shape
            kind = "tile" if shape == (count, 2) else "window" if shape == (count, 3) else "vector"
            name = _short_name(path, table.path.parent)
            own = pd.DataFrame({"kind": kind, "file": name, "item": np.arange(count)})
            if coords is not None and kind != "vector":
                own[list("xyz"[: coords.shape[1]])] = coords
            if file != path and isinstance(modality, Slides):
                source = Source(name, kind, rows, path, facts["patch_size_level0"])
            elif file != path and isinstance(modality, Volumes):
                source = Source(name, kind, rows, path, facts["window"], facts["spacing"])
            elif coords is not None and kind == "tile":
                source = Source(name, kind, rows, side=self._tile_side(row, rows, coords))
            else:
                source = Source(name, kind, rows)
            sources.append(source)
            places.append(own)
            start += count
        return sources, pd.concat(places, ignore_index=True)

    def _tile_side(self, row: int, rows: slice, coords: np.ndarray) -> float:
        """As the loader inferred it, which keeps places in tile widths."""
        bags = self.data.patients.bags[self.name]
        assert bags.places is not None
        extent = np.abs(bags.places[bags.starts[row] :][rows, 1:]).max()
        return float(np.abs(coords).max() / extent) if extent else 1.0


def _columns(items: pd.DataFrame, table: Table, names: list[str]) -> pd.DataFrame:
    """A column that is both a number and a category is one item."""
    items = (
        items.groupby(pd.Index([*names, WHOLE_ROW], name="item"), sort=False).sum().reset_index()
    )
    values = [table.raw(name)[0] for name in items["item"][:-1]]
    items = items.assign(kind="column", text=[*values, ""])
    return items if items["network"].iloc[-1] else items[:-1].copy()


def _words(pieces: list[str], by_hash: pd.Series) -> tuple[np.ndarray, pd.DataFrame]:
    """Each piece's part of the words' contributions, by where they occur, and a row a word."""
    counts = count_terms(pieces)[:, by_hash.index.to_numpy(int)].toarray()
    # A word that was cut in two is in no piece, and is then shared evenly.
    counts = counts.astype(float) + (counts.sum(axis=0) == 0)
    found = Counter(re.findall(r"\w+", " ".join(pieces).lower()))
    words = pd.DataFrame({"word": list(found), "count": list(found.values())})
    hashes = count_terms([*found, ""]).indices
    words["contribution"] = by_hash.reindex(hashes).to_numpy()
    return counts / counts.sum(axis=0) @ by_hash.to_numpy(), words.dropna()


def _short_name(path: Path, folder: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
