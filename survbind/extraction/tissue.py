"""Telling stained tissue from glass and from pen marks.

A tile is judged by its own pixels, so the answer depends neither on the rest of the slide nor on
how the slide is stored, and a slide with no pyramid is read only once.
"""

from functools import cache

import numpy as np
from scipy.ndimage import uniform_filter

# A tile is sampled at 28 x 28 points, in blocks of 4 x 4.
_BLOCKS, _POINTS = 7, 4
# A point is rough if it differs from those nearby, and uneven if it differs from those further off.
_ROUGH_MICRONS, _UNEVEN_MICRONS = 3, 10
_ROUGH, _UNEVEN = 6, 3
_STRAY = 2  # points in a block that noise or dust can explain
_FAINTEST = 5
# A colour's kind, as the score that a point starts from. Unevenness adds 1, or roughness 2.
_NEVER, _IF_ROUGH, _IF_UNEVEN, _ALWAYS = range(4)
# Structure is sought in cells of about a nucleus, which average out a scanner's noise.
_CELL_MICRONS = 8
_FAINTEST_TINT = 4
# In grey levels, on white and more for each level below it, since thick ink is streaky.
_RELIEF, _RELIEF_BY_DEPTH = 0.45, 0.01


def tissue_share(tiles: np.ndarray, microns_per_pixel: float) -> np.ndarray:
    """The share of each uint8 `[N, side, side, 3]` tile that is tissue.

    Eosin's pinks are tissue. Green, blue, red and black ink and plain glass are not. Purple is
    tissue, even out of focus, unless it is as even as ink. Any other colour is tissue where it has
    a cell's fine detail. Gaps count as tissue in a block that is at least half tissue.
    """
    count, side = tiles.shape[:2]
    near, far = (
        min(max(1, round(microns / microns_per_pixel)), side // 4)
        for microns in (_ROUGH_MICRONS, _UNEVEN_MICRONS)
    )
    samples = tiles.reshape(count, -1).take(_places(side, near, far), axis=1)
    red, green, blue = (samples[:, channel].astype(np.int32) for channel in range(3))
    kinds = _kinds().take((red >> 2) << 12 | (green >> 2) << 6 | blue >> 2)
    rough, uneven = (
        np.abs(4 * green - around.sum(1, dtype=np.int16)) > 4 * limit
        for around, limit in [(samples[:, 3:7], _ROUGH), (samples[:, 7:], _UNEVEN)]
    )
    tissue = kinds + np.maximum(rough * np.uint8(2), uneven) >= _ALWAYS
    in_block = tissue.reshape(count, _POINTS**2, -1).sum(1, dtype=np.uint8)
    return np.interp(in_block, (_STRAY, _POINTS**2 / 2), (0, 1)).mean(1)


def structured_share(tiles: np.ndarray, microns_per_pixel: float) -> np.ndarray:
    """The share of each uint8 `[N, side, side, 3]` tile that has a tint and tissue's structure.

    It holds for any stain, also pale or out of focus, and for tissue under ink.
    """
    count, side = tiles.shape[:2]
    step = min(max(1, round(_CELL_MICRONS / microns_per_pixel)), side // 8)
    across = side // step
    rows = tiles[:, : across * step].reshape(count, across, step, side, 3).sum(2, dtype=np.uint16)
    cells = sum(rows[:, :, i : across * step : step].astype(np.float32) for i in range(step))
    red, green, blue = np.moveaxis(np.asarray(cells) / step**2, -1, 0)

    def moved(down: int, right: int) -> np.ndarray:
        return green[:, 1 + down : across - 1 + down, 1 + right : across - 1 + right]

    # The least over four directions, so that neither a slope nor the edge of a stroke counts.
    centre, directions = moved(0, 0), ((0, 1), (1, 0), (1, 1), (1, -1))
    relief = np.min([abs(2 * centre - moved(y, x) - moved(-y, -x)) for y, x in directions], axis=0)
    needed = _RELIEF + _RELIEF_BY_DEPTH * (255 - centre)
    tint = np.ptp([red, green, blue], axis=0)[:, 1:-1, 1:-1]
    # Capped, so that one speck of dust does not stand for its surroundings.
    structured = uniform_filter(np.minimum(relief / needed, 3), (1, 4, 4)) > 1
    return (structured & (uniform_filter(tint, (1, 4, 4)) >= _FAINTEST_TINT)).mean((1, 2))


def has_colour(overview: np.ndarray) -> np.ndarray:
    """Where a small picture of a slide could be tissue. It errs towards yes."""
    red, green, blue = np.moveaxis(overview, -1, 0)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return spread > _FAINTEST


@cache
def _places(side: int, near: int, far: int) -> np.ndarray:
    """Offsets into a tile of each point's three channels, and of the green around it, twice."""
    count = _BLOCKS * _POINTS
    line = np.clip((np.arange(count) + 0.5) * side / count, near, side - 1 - near).astype(int)

    def moved(down: int, across: int) -> np.ndarray:
        rows, columns = (np.clip(line + step, 0, side - 1) for step in (down, across))
        points = (rows[:, None] * side + columns).reshape(_BLOCKS, _POINTS, _BLOCKS, _POINTS)
        return 3 * points.transpose(1, 3, 0, 2).ravel()

    sides = [step for r in (near, far) for step in ((-r, 0), (r, 0), (0, -r), (0, r))]
    return np.array([moved(0, 0) + c for c in range(3)] + [moved(*step) + 1 for step in sides])


@cache
def _kinds() -> np.ndarray:
    """The kind of every colour, at six bits a channel."""
    red, green, blue = colours = np.indices((64, 64, 64), np.float32).reshape(3, -1) * 4 + 2
    value, chroma = colours.max(0), np.ptp(colours, axis=0)
    saturation = chroma / value
    hue = np.degrees(np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue)) % 360

    def between(low: int, high: int) -> np.ndarray:
        return (hue - low) % 360 <= (high - low) % 360

    ink = (
        (value < 60)
        | between(70, 205)
        | (between(205, 245) & (saturation > 0.4))
        | (between(350, 15) & (saturation > 0.6))
    )
    grey = chroma < np.where(value > 160, 12, 20)
    stain = between(265, 345) & (chroma >= 28) & (saturation < 0.65) & (value > 120)
    rules = [ink | grey, stain & between(265, 305), stain]
    return np.select(rules, [_NEVER, _IF_UNEVEN, _ALWAYS], _IF_ROUGH).astype(np.uint8)
