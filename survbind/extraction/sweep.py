"""One pass over a slide, from top to bottom, that cuts out its tiles of tissue."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image

from survbind.extraction.judge import Judge
from survbind.extraction.tiling import Grid
from survbind.extraction.tissue import has_colour
from survbind.io.slide_errors import as_damage
from survbind.io.slide_levels import Cutter

_PIXELS_A_JOB = 32 * 224**2
_THUMBNAIL_SIDE = 1280
_OUTLINE = np.array([0, 150, 60], np.uint8)

Tiles = tuple[np.ndarray, np.ndarray]


class Sweep:
    """A slide's tiles as jobs for any threads, and the picture that shows which were kept.

    Where the pyramid has a smaller level, that is the picture, and spares reading bare glass.
    Otherwise every tile is read, and the picture is made from them.

    Attributes:
        worth_reading: For each row and column, whether the tile could be tissue.
        judge: Chooses among the tiles that are read.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._cell = int(np.clip(_THUMBNAIL_SIDE // max(grid.columns, grid.rows), 4, 56))
        size = grid.columns * self._cell, grid.rows * self._cell
        overview = grid.slide.level_for(grid.side / self._cell)
        self._surveyed = overview.index > grid.level.index
        self.worth_reading = np.ones((grid.rows, grid.columns), bool)
        if self._surveyed:
            box = *grid.origin, grid.columns * grid.side, grid.rows * grid.side
            self._picture = np.asarray(grid.slide.read(box, size))
            coloured = self._by_cell(has_colour(self._picture)).mean((2, 3))
            self.worth_reading = coloured >= grid.tiling.min_tissue / 3
        else:
            self._picture = np.empty((size[1], size[0], 3), np.uint8)
        self.judge = Judge(grid, int(self.worth_reading.sum()))

    def jobs(self) -> Iterator[Callable[[], Tiles]]:
        """Functions that each give some cells, in reading order, and their uint8 tiles."""
        grid = self.grid
        cells = np.argwhere(self.worth_reading)[:, ::-1]
        cutter, count = Cutter(grid.level), max(1, _PIXELS_A_JOB // grid.level_side**2)
        for start in range(0, len(cells), count):
            some = cells[start : start + count]
            corners = np.rint(grid.coords(some) / grid.level.downsample).astype(int).tolist()
            yield partial(self._read, some, cutter.plan(corners, (grid.level_side,) * 2))

    def thumbnail(self, kept: np.ndarray) -> Image.Image:
        """The slide with the kept cells outlined and the rest shaded, once every job has run."""
        picture = self._picture - self._picture // 4
        columns, rows = kept.T
        cells = self._by_cell(self._picture)[rows, columns]
        for edge in (cells[:, 0], cells[:, :, 0]):
            edge[:] = edge // 2 + _OUTLINE // 2
        self._by_cell(picture)[rows, columns] = cells
        return Image.fromarray(picture)

    def _read(self, cells: np.ndarray, cut: Callable[[], np.ndarray]) -> Tiles:
        with as_damage(self.grid.slide.path):
            tiles, tiling = cut(), self.grid.tiling
        if not self._surveyed:
            step = max(1, self.grid.level_side // (2 * self._cell))
            small = _resized(np.ascontiguousarray(tiles[:, ::step, ::step]), self._cell)
            self._by_cell(self._picture)[cells[:, 1], cells[:, 0]] = small
        kept = self.judge.keeps(cells, tiles)
        return cells[kept], _resized(tiles if kept.all() else tiles[kept], tiling.pixels)

    def _by_cell(self, picture: np.ndarray) -> np.ndarray:
        """A view of `picture` whose first two axes are the grid's rows and columns."""
        shape = self.grid.rows, self._cell, self.grid.columns, self._cell, *picture.shape[2:]
        return picture.reshape(shape).swapaxes(1, 2)


def _resized(tiles: np.ndarray, side: int) -> np.ndarray:
    if tiles.shape[1] == side or not len(tiles):
        return tiles.reshape(-1, side, side, 3)
    # On 8-bit pixels torch has Pillow's filter, at several times its speed.
    images = torch.from_numpy(tiles).permute(0, 3, 1, 2)
    images = torch.nn.functional.interpolate(images, (side, side), mode="bicubic", antialias=True)
    return images.permute(0, 2, 3, 1).numpy()
