"""A level of a slide's pyramid, and cutting boxes from it while decoding each chunk once."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from PIL import Image

WHITE = 255

Decoder = Callable[[int, int, int], np.ndarray | None]


@dataclass(frozen=True)
class Level:
    """A picture of the whole slide, stored as a grid of chunks. Pairs are (x, y).

    Args:
        downsample: Level-0 pixels to one of this level's.
        decode: Takes a chunk's column, row and `shrink` to its RGB pixels, or to None if nothing
            was scanned there. Safe in any thread.
        index: The level's place in the stored pyramid.
        shrink: How many times smaller than the stored level this one is: a power of two.
    """

    size: tuple[int, int]
    downsample: float
    chunk: tuple[int, int]
    decode: Decoder
    index: int = 0
    shrink: int = 1

    def shrunk_towards(self, downsample: float) -> "Level":
        """This level halved as often as stays within `downsample` and keeps its chunks whole."""
        if 2 * self.downsample > downsample or math.gcd(*self.chunk) % 2:
            return self
        return replace(
            self,
            size=(-(-self.size[0] // 2), -(-self.size[1] // 2)),
            downsample=2 * self.downsample,
            chunk=(self.chunk[0] // 2, self.chunk[1] // 2),
            shrink=2 * self.shrink,
        ).shrunk_towards(downsample)


class Cutter:
    """Cuts boxes from a level. Asked from top to bottom, it decodes each chunk once.

    Only the rows of chunks that later boxes may still need are held.
    """

    def __init__(self, level: Level) -> None:
        self.level = level
        self._rows: dict[int, dict[int, _Chunk]] = defaultdict(dict)

    def plan(self, corners: list[list[int]], size: tuple[int, int]) -> Callable[[], np.ndarray]:
        """A function for any thread, which gives the `[N, height, width, 3]` boxes at `corners`."""
        step, limit = self.level.chunk, self.level.size
        first_row = min(y for _, y in corners) // step[1]
        for row in [row for row in self._rows if row < first_row]:
            del self._rows[row]
        parts = [
            (box, self._chunk(column, row), (to_y, to_x), (from_y, from_x))
            for box, (x, y) in enumerate(corners)
            for row, to_y, from_y in _spans(y, size[1], step[1], limit[1])
            for column, to_x, from_x in _spans(x, size[0], step[0], limit[0])
        ]

        def cut() -> np.ndarray:
            boxes = np.full((len(corners), size[1], size[0], 3), WHITE, np.uint8)
            for box, chunk, target, source in parts:
                if (pixels := chunk.pixels()) is not None:
                    boxes[box][target] = pixels[source]
            return boxes

        return cut

    def _chunk(self, column: int, row: int) -> "_Chunk":
        if column not in (chunks := self._rows[row]):
            chunks[column] = _Chunk(self.level, column, row)
        return chunks[column]


@lru_cache(maxsize=2**13)  # every row of a slide's tiles has the same columns
def _spans(start: int, length: int, step: int, limit: int) -> list[tuple[int, slice, slice]]:
    """Each chunk that a box meets on one axis, and their overlap in the box and the chunk."""
    low, end = max(start, 0), min(start + length, limit)
    spans = []
    while low < end:
        index, offset = divmod(low, step)
        count = min(end - low, step - offset)
        spans.append(
            (index, slice(low - start, low - start + count), slice(offset, offset + count))
        )
        low += count
    return spans


class _Chunk:
    def __init__(self, level: Level, column: int, row: int) -> None:
        self._level, self._place = level, (column, row)
        self._lock = threading.Lock()
        self._decoded = False
        self._pixels: np.ndarray | None = None

    def pixels(self) -> np.ndarray | None:
        with self._lock:
            if not self._decoded:
                self._pixels = self._level.decode(*self._place, self._level.shrink)
                self._decoded = True
        return self._pixels


def flattened(image: Image.Image, shrink: int) -> np.ndarray:
    """RGB pixels on a white background, each the mean of a square of `shrink` a side."""
    if image.has_transparency_data:
        see_through = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, (WHITE,) * 3)
        image.paste(see_through, mask=see_through)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.reduce(shrink) if shrink > 1 else image)
