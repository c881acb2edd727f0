"""Telling stained tissue from glass and from pen marks.

A tile is judged by its own pixels, so the answer depends neither on the rest of the slide nor on
how the slide is stored, and a slide with no pyramid is read only once.
"""

from functools import cache

import numpy as np

# A tile is sampled at 28 x 28 points, in blocks of 4 x 4.
_BLOCKS, _POINTS = 7, 4
_REACH_MICRONS = 3
_STRAY = 2  # points in a block that noise or dust can explain
_ROUGH = 6
_FAINTEST = 5
# A colour's kind, as the score that a point starts from: roughness adds 1, and tissue needs 2.
_NEVER, _IF_ROUGH, _ALWAYS = 0, 1, 2


def tissue_share(tiles: np.ndarray, microns_per_pixel: float) -> np.ndarray:
    """The share of each uint8 `[N, side, side, 3]` tile that is tissue.

    The purples and pinks of H&E are tissue. Green, blue, red and black ink and plain glass are
    not. Any other colour is tissue where it has a cell's fine detail, which ink and tinted glass
    lack. Gaps count as tissue in a block that is at least half tissue.
    """
    count, side = tiles.shape[:2]
    reach = min(max(1, round(_REACH_MICRONS / microns_per_pixel)), side // 4)
    samples = tiles.reshape(count, -1).take(_places(side, reach), axis=1)
    red, green, blue = (samples[:, channel].astype(np.int32) for channel in range(3))
    kinds = _kinds().take((red >> 2) << 12 | (green >> 2) << 6 | blue >> 2)
    around = samples[:, 3:].sum(1, dtype=np.int16)
    tissue = kinds + (np.abs(4 * green - around) > 4 * _ROUGH) >= _ALWAYS
    in_block = tissue.reshape(count, _POINTS**2, -1).sum(1, dtype=np.uint8)
    return np.interp(in_block, (_STRAY, _POINTS**2 / 2), (0, 1)).mean(1)


def has_colour(overview: np.ndarray) -> np.ndarray:
    """Where a small picture of a slide could be tissue. It errs towards yes."""
    red, green, blue = np.moveaxis(overview, -1, 0)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return spread > _FAINTEST


@cache
def _places(side: int, reach: int) -> np.ndarray:
    """Offsets into a tile of each point's three channels, and of the green on its four sides."""
    count = _BLOCKS * _POINTS
    line = np.clip((np.arange(count) + 0.5) * side / count, reach, side - 1 - reach).astype(int)
    points = 3 * (line[:, None] * side + line).reshape(_BLOCKS, _POINTS, _BLOCKS, _POINTS)
    steps = [0, 1, 2, *(1 + 3 * reach * step for step in (-1, 1, -side, side))]
    return np.add.outer(steps, points.transpose(1, 3, 0, 2).ravel())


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
    return np.select([ink | grey, stain], [_NEVER, _ALWAYS], _IF_ROUGH).astype(np.uint8)
