"""Whole-slide images to one vector for each tile of tissue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from survbind.encoders.store import content_key
from survbind.encoders.tile_model import TileModel
from survbind.encoders.tiles import TileEncoder
from survbind.errors import InputError
from survbind.extraction.base import Extracted, Extractor
from survbind.extraction.slide_stream import Reading, read_tiles
from survbind.extraction.tiling import Grid, Tiling
from survbind.io.slide_files import slide_files
from survbind.io.slides import open_slide

__all__ = ["SlideExtractor", "Tiling"]

# Raise it whenever the same settings would give other tiles.
_METHOD = 2
_BATCH_PIXELS = {"cpu": 32 * 224**2}
_ACCELERATOR_BATCH_PIXELS = 128 * 224**2
_SLIDES_A_BATCH = 3


class SlideExtractor(Extractor):
    """Finds the tissue on slides, cuts it into tiles, and encodes them.

    Args:
        encoder: The frozen image model.
        tiling: The size of the tiles, and which are kept.
    """

    def __init__(self, encoder: TileEncoder, tiling: Tiling = Tiling()) -> None:  # noqa: B008
        self.encoder = encoder
        self.tiling = tiling

    def key(self) -> str:
        settings = asdict(self.tiling)
        if self.tiling.stain != "any":  # `auto` and `he` give the same tiles, and so share a store
            del settings["stain"]
        return content_key([type(self).__name__, _METHOD, settings, self.encoder.key()])

    def files_of(self, path: Path) -> list[Path]:
        return slide_files(path)

    def inspect(self, path: Path) -> None:
        with open_slide(path, self.tiling.resolution_of(path)) as slide:
            Grid(slide, self.tiling)

    def extract(
        self, paths: Iterable[Path], device: torch.device
    ) -> Iterator[tuple[Path, Extracted | InputError]]:
        batch = _Batch(self.encoder, self.tiling.pixels, device)
        read: list[Reading] = []
        with closing(read_tiles(paths, self.tiling)) as stream:
            for reading, tiles in stream:
                if tiles is None:
                    read.append(reading)
                    if len(read) >= _SLIDES_A_BATCH:
                        batch.encode()
                else:
                    batch.add(reading, tiles)
                while read and not batch.holds(read[0]):
                    yield _finished(read.pop(0), batch)
        batch.encode()
        while read:
            yield _finished(read.pop(0), batch)


class _Batch:
    """Gathers tiles of any slides, encodes them when full, and keeps each slide's vectors."""

    def __init__(self, encoder: TileEncoder, pixels: int, device: torch.device) -> None:
        self._encoder, self._device = encoder, device
        size = _BATCH_PIXELS.get(device.type, _ACCELERATOR_BATCH_PIXELS) // max(pixels, 224) ** 2
        self._tiles = torch.zeros(
            (max(size, 1), pixels, pixels, 3), dtype=torch.uint8, pin_memory=device.type == "cuda"
        )
        self._owners: list[tuple[Reading, slice]] = []
        self._filled = 0
        self._vectors: dict[Reading, list[np.ndarray]] = defaultdict(list)

    def add(self, owner: Reading, tiles: np.ndarray) -> None:
        while len(tiles):
            count = min(len(tiles), len(self._tiles) - self._filled)
            rows = slice(self._filled, self._filled + count)
            self._tiles.numpy()[rows], tiles = tiles[:count], tiles[count:]
            self._owners.append((owner, rows))
            self._filled += count
            if self._filled == len(self._tiles):
                self.encode()

    def encode(self) -> None:
        if self._filled:
            vectors = self._embed(self._filled)
            for owner, rows in self._owners:
                self._vectors[owner].append(vectors[rows])
            self._owners, self._filled = [], 0

    def holds(self, owner: Reading) -> bool:
        return any(other is owner for other, _ in self._owners)

    def take(self, owner: Reading) -> list[np.ndarray]:
        return self._vectors.pop(owner, [])

    @cached_property
    def no_vectors(self) -> np.ndarray:
        return self._embed(1)[:0]

    @cached_property
    def _model(self) -> TileModel:
        return self._encoder.load(self._device)

    def _embed(self, count: int) -> np.ndarray:
        return self._model(self._tiles[:count]).cpu().numpy()


def _finished(reading: Reading, batch: _Batch) -> tuple[Path, Extracted | InputError]:
    vectors = batch.take(reading)
    if reading.error:
        return reading.path, reading.error
    assert reading.sweep is not None
    if error := reading.sweep.judge.refusal(reading.path):
        return reading.path, error
    grid = reading.sweep.grid
    cells = np.concatenate(reading.cells or [np.empty((0, 2), np.int64)])
    return reading.path, Extracted(
        np.concatenate(vectors or [batch.no_vectors]),
        grid.coords(cells),
        grid.attributes(),
        reading.sweep.thumbnail(cells),
    )
