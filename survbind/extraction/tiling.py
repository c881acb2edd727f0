"""Where a slide's tiles lie."""

import math
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import numpy as np

from survbind.errors import InputError
from survbind.io.slides import COARSER_ALLOWED, SOUND_RESOLUTIONS, Slide

MOST_TILES = 4_000_000
_MOST_ENLARGEMENT = 2 * COARSER_ALLOWED
_MICRONS_AT_1X = 10


@dataclass(frozen=True)
class Tiling:
    """How slides are cut into tiles.

    Args:
        pixels: The side of a tile.
        microns_per_pixel: The resolution of a tile, whatever the scanner: 1.0 is 10x, 0.5 is 20x.
        min_tissue: The share of a tile that must be tissue. With 0, every tile is kept.
        resolution: The level-0 microns a pixel of files that state none, or an absurd one. One
            number, or one for each file name or pattern, as in `{"a.tiff": 0.25, "*.png": 0.5}`.
            It never overrides a sound value in a file.
        stain: `he` finds tissue by the colours of H&E. `any` finds it by its structure, which suits
            other stains. `auto` is `he`, but refuses a slide on which the two differ much.
    """

    pixels: int = 224
    microns_per_pixel: float = 1.0
    min_tissue: float = 0.25
    resolution: float | dict[str, float] | None = None
    stain: Literal["auto", "he", "any"] = "auto"

    def __post_init__(self) -> None:
        if not 16 <= self.pixels <= 2048:
            raise InputError(f"tiling.pixels is {self.pixels}, and must be from 16 to 2048.")
        if not 0 <= self.min_tissue <= 1:
            raise InputError(f"tiling.min_tissue is {self.min_tissue}, and must be from 0 to 1.")
        if self.stain not in ("auto", "he", "any"):
            raise InputError(f"tiling.stain is {self.stain}, and must be auto, he or any.")
        given = self.resolution.values() if isinstance(self.resolution, dict) else [self.resolution]
        settings = [("resolution", value) for value in given if value is not None]
        low, high = SOUND_RESOLUTIONS
        for name, value in [("microns_per_pixel", self.microns_per_pixel), *settings]:
            if not low <= value <= high:
                raise InputError(
                    f"tiling.{name} is {value}, and must be from {low} to {high} microns a pixel. "
                    "It is not a magnification: 20x is about 0.5."
                )

    def resolution_of(self, path: Path) -> float | None:
        """What is supplied for this file: by its name, or else by the first pattern that fits."""
        if not isinstance(self.resolution, dict):
            return self.resolution
        fits = (
            value for pattern, value in self.resolution.items() if fnmatchcase(path.name, pattern)
        )
        return self.resolution.get(path.name, next(fits, None))


class Grid:
    """The whole tiles that fit in a slide's scanned area. A cell is a tile's (column, row).

    Attributes:
        side: A tile's side in level-0 pixels.
        level: The level that tiles are read from.
        level_side: A tile's side in that level's pixels.
    """

    def __init__(self, slide: Slide, tiling: Tiling) -> None:
        self.slide, self.tiling = slide, tiling
        native = slide.microns_per_pixel
        downsample = tiling.microns_per_pixel / native
        if 1 / downsample > _MOST_ENLARGEMENT:
            raise InputError(
                f"{slide.path} has {native:.4g} microns a pixel, too coarse for tiles at "
                f"{tiling.microns_per_pixel}. Use the full scan, or raise "
                "`tiling.microns_per_pixel`."
            )
        # Whole pixels of a halved level: most tiles then need no resampling, and none depends on
        # which levels the file happens to store.
        unit = 2 ** max(0, math.floor(math.log2(downsample * COARSER_ALLOWED)))
        self.side = unit * round(tiling.pixels * downsample / unit)
        self.level = slide.level_for(downsample)
        self.level_side = round(self.side / self.level.downsample)
        x, y, width, height = slide.bounds
        self.origin, self.columns, self.rows = (x, y), width // self.side, height // self.side
        if not 0 < (count := self.columns * self.rows) <= MOST_TILES:
            fault = f"which makes {count:,} tiles, and the limit is {MOST_TILES:,}"
            raise InputError(
                f"{slide.path} is {width * native:,.0f} x {height * native:,.0f} microns, "
                f"{fault if count else 'smaller than one tile'}. A tile is "
                f"{self.side * native:,.0f} microns a side: check the slide's resolution, or "
                f"{'raise' if count else 'lower'} `tiling.microns_per_pixel` or `tiling.pixels`."
            )

    def coords(self, cells: np.ndarray) -> np.ndarray:
        """The level-0 (x, y) of each cell's top left corner."""
        return np.add(self.origin, cells * self.side, dtype=np.int64)

    def attributes(self) -> dict[str, str | int | float | list[float]]:
        """How to place the tiles, under TRIDENT's and CLAM's names."""
        native = self.slide.microns_per_pixel
        return {
            "patch_size": self.tiling.pixels,
            "patch_size_level0": self.side,
            "patch_level": self.level.index,
            "overlap": 0,
            "level0_width": self.slide.size[0],
            "level0_height": self.slide.size[1],
            "level0_mpp": native,
            "level0_magnification": _MICRONS_AT_1X / native,
            "target_mpp": native * self.side / self.tiling.pixels,
            "target_magnification": _MICRONS_AT_1X / self.tiling.microns_per_pixel,
        }
