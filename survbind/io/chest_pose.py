"""Recognising from its pixels a chest radiograph that is inverted, or lies on its side or head."""

from functools import cache

import numpy as np

SIDE = 32

# How bright a frontal chest is, from apices to abdomen and from one chest wall to the other.
_CHEST = np.array(
    [
        [5, 4, 3, 3, 5, 7, 5, 3, 3, 4, 5],
        [4, 2, 1, 1, 5, 8, 5, 1, 1, 2, 4],
        [4, 1, 1, 1, 5, 8, 5, 1, 1, 1, 4],
        [4, 1, 1, 2, 6, 9, 6, 2, 1, 1, 4],
        [4, 1, 2, 4, 7, 9, 7, 4, 2, 1, 4],
        [6, 6, 6, 8, 9, 9, 9, 8, 6, 6, 6],
    ]
)
# Where it may lie, as shares of the image: the sizes and the centres, down and then across.
_DOWN = (0.45, 0.6, 0.75, 0.9), (0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65)
_ACROSS = (0.55, 0.65, 0.75, 0.85, 0.95), tuple(0.5 + 0.03 * step for step in range(-5, 6))
# Disease can make a chest look like none, so another pose must fit well, and better by a margin:
# for each number of quarter turns, as it is and inverted. An opaque lung mimics a quarter turn.
_GOOD_FIT = 0.6
_MARGINS = np.array([[np.inf, 0.08], [0.2, 0.22], [0.08, 0.22], [0.2, 0.22]])


def wrong_pose(image: np.ndarray) -> tuple[bool, int]:
    """Whether a chest is inverted, and the anticlockwise quarter turns that would set it upright.

    An image that cannot be told counts as neither inverted nor turned.

    Args:
        image: `[SIDE, SIDE]` grey levels from 0 to 1.
    """
    fits = np.array([_fits(np.rot90(image, turns)) for turns in range(4)])
    if not (fits >= np.maximum(_GOOD_FIT, fits[0, 0] + _MARGINS)).any():
        return False, 0
    turns, inverted = divmod(int(fits.argmax()), 2)
    return bool(inverted), turns


def _fits(image: np.ndarray) -> tuple[float, float]:
    """The best correlation with `_CHEST` of any part of the image, and of its negative."""
    rows, columns = _CHEST.shape
    down, across = _cells(rows, *_DOWN), _cells(columns, *_ACROSS)
    cells = (down @ image @ across.T).reshape(-1, rows, len(across) // columns, columns)
    parts = cells.swapaxes(1, 2).reshape(-1, _CHEST.size)
    level, slope, chest = _patterns() @ parts.T
    # The constant keeps a flat part, whose pattern is only noise, from fitting.
    fits = chest / np.sqrt(np.einsum("ij,ij->i", parts, parts) - level**2 - slope**2 + 0.01)
    return fits.max(), -fits.min()


@cache
def _patterns() -> np.ndarray:
    """Orthonormal rows: brightness and a sideways slope, which do not count, and the chest."""
    across = np.indices(_CHEST.shape)[1]
    rows = np.array([np.ones(_CHEST.shape), across - across.mean(), _CHEST - _CHEST.mean()])
    return np.array([row.ravel() / np.linalg.norm(row) for row in rows], np.float32)


@cache
def _cells(count: int, sizes: tuple[float, ...], centres: tuple[float, ...]) -> np.ndarray:
    """`[span * count, SIDE]` weights that average the pixels of each span into equal cells."""
    steps, pixels = np.linspace(-0.5, 0.5, count + 1), np.arange(SIDE)
    edges = np.array(
        [c + s * steps for s in sizes for c in centres if s / 2 < min(c, 1 - c) + 1e-3]
    )
    weights = np.diff(np.clip(SIDE * edges[..., None] - pixels, 0, 1), axis=1)
    return (weights / weights.sum(2, keepdims=True)).reshape(-1, SIDE).astype(np.float32)
