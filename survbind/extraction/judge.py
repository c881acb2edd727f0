"""Which of a slide's tiles are kept, and whether the rule that chose them suits the slide."""

from pathlib import Path

import numpy as np

from survbind.errors import InputError
from survbind.extraction.tiling import Grid
from survbind.extraction.tissue import has_colour, structured_share, tissue_share

# Shares of a tile. Between the last two lie the edges of strokes, and glass with much noise.
_COLOURED, _STRUCTURED, _EVEN = 0.25, 0.35, 0.2
_MOST_DOUBTFUL, _FEWEST_DOUBTFUL = 0.25, 4  # a share of the tissue, and tiles that dust can explain
_SMALL_SLIDE, _SAMPLING = 256, 8
_THROUGHOUT = 0.9


class Judge:
    """Chooses tiles in any thread, and notes where their colour and their structure disagree.

    Args:
        count: How many tiles will be read.
    """

    def __init__(self, grid: Grid, count: int) -> None:
        self._tiling = tiling = grid.tiling
        self._microns = tiling.microns_per_pixel * tiling.pixels / grid.level_side
        self._sampling = 1 if count <= _SMALL_SLIDE else _SAMPLING
        self._tallies: list[tuple[int, int, int]] = []

    def keeps(self, cells: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        """Whether each uint8 tile is kept. `cells` has their columns and rows."""
        share, least = tissue_share(tiles, self._microns), self._tiling.min_tissue
        if self._tiling.stain == "any":
            structured = structured_share(tiles, self._microns)
            share = np.maximum(share, structured * (structured >= _STRUCTURED))
            share *= structured >= _EVEN
        elif self._tiling.stain == "auto" and least > 0:
            coloured = share >= _COLOURED
            # Structure is slower to judge, so glass is passed over, and plain tissue is sampled.
            tinted = has_colour(tiles[:, 16::32, 16::32] if tiles.shape[1] > 128 else tiles)
            dropped = ~coloured & (share < least) & (tinted.mean((1, 2)) > _COLOURED / 3)
            sampled = coloured & (cells @ (1, 3) % self._sampling == 0)
            lost = self._structured(tiles[dropped]) >= _STRUCTURED
            even = self._structured(tiles[sampled]) < _EVEN
            self._tallies.append((coloured.sum(), lost.sum(), self._sampling * even.sum()))
        return share >= least

    def refusal(self, path: Path) -> InputError | None:
        """Why the tiles of the slide at `path` cannot be trusted, once all have been judged."""
        coloured, lost, even = np.sum([(0, 0, 0), *self._tallies], axis=0)
        if lost >= max(_FEWEST_DOUBTFUL, _MOST_DOUBTFUL * (coloured + lost)):
            return InputError(
                f"{path} would lose {lost / (coloured + lost):.0%} of what looks like tissue, "
                "which lacks the colours of H&E: it has another stain, is pale or blurred, or lies "
                "under ink. Set `tiling.stain` to `any` to keep it, or to `he` to leave it out."
            )
        # Ink lies beside tissue. A slide that is even throughout is the tissue itself.
        least = max(_FEWEST_DOUBTFUL * self._sampling, _MOST_DOUBTFUL * coloured)
        if least <= even < _THROUGHOUT * coloured:
            return InputError(
                f"{path} has no structure in {even / coloured:.0%} of what has tissue's "
                "colour: it has pink ink or colloid, or is partly out of focus. Set `tiling.stain` "
                "to `any` to leave that out, or to `he` to keep it."
            )
        return None

    def _structured(self, tiles: np.ndarray) -> np.ndarray:
        return structured_share(tiles, self._microns) if len(tiles) else np.empty(0)
