"""Whole-slide images: their size, their resolution and their pixels."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import Image

from survbind.errors import InputError
from survbind.io.slide_errors import as_damage
from survbind.io.slide_levels import Cutter, Level
from survbind.io.slide_sources import Box, Source, open_source

LONGEST_SIDE = 1_000_000
# Microns a pixel that a microscope can give. Outside them lie a screen's or a printer's dpi.
SOUND_RESOLUTIONS = (0.02, 10.0)
# Scanners' 40x is 0.23 to 0.27 microns a pixel, so the level made for 10x may be a little coarse.
COARSER_ALLOWED = 1.1
_BAND = 128


@dataclass(frozen=True)
class Thumbnail:
    """A picture of the scanned area, whose pixel (x, y) lies at `origin + scale * (x, y)`."""

    image: Image.Image
    origin: tuple[int, int]
    scale: float


class Slide:
    """An open slide. Places are (x, y) in level-0 pixels, and what was not scanned is white.

    Attributes:
        size: The width and height of level 0.
        bounds: The x, y, width and height of the scanned area.
    """

    def __init__(
        self, path: Path, source: Source, resolution: float | None, handles: ExitStack
    ) -> None:
        self.path, self.levels, self.size = path, source.levels, source.levels[0].size
        self.bounds: Box = source.bounds or (0, 0, *self.size)
        self._stated, self._resolution, self._handles = source.stated, resolution, handles

    @property
    def microns_per_pixel(self) -> float:
        """Of level 0: what the file states if that is sound, or else what was supplied."""
        low, high = SOUND_RESOLUTIONS
        if self._stated and low <= min(self._stated) and max(self._stated) <= high:
            across, down = self._stated
            if not math.isclose(across, down, rel_tol=0.02):
                raise InputError(
                    f"{self.path} has pixels of {across:.4g} by {down:.4g} microns. "
                    "Export it with square pixels."
                )
            return (across + down) / 2
        if self._resolution is not None:
            return self._resolution
        fault = "no resolution"
        if self._stated:
            fault = f"a resolution of {self._stated[0]:.4g} microns a pixel, which no scanner has"
        raise InputError(
            f"{self.path} states {fault}. Give its true microns a pixel as `tiling.resolution`: "
            "about 0.5 for a 20x scan and 0.25 for 40x."
        )

    def level_for(self, downsample: float) -> Level:
        """The cheapest level that has the detail of `downsample` level-0 pixels a pixel."""
        limit = downsample * COARSER_ALLOWED
        fine_enough = [level for level in self.levels[1:] if level.downsample <= limit]
        return [self.levels[0], *fine_enough][-1].shrunk_towards(limit)

    def read(self, box: tuple[float, float, float, float], size: tuple[int, int]) -> Image.Image:
        """The region (x, y, width, height) at `size`, in bounded memory however large it is."""
        level = self.level_for(min(box[2] / size[0], box[3] / size[1]))
        x, y, width, height = (length / level.downsample for length in box)
        step = height / size[1]
        margin = 2 * max(1, step, width / size[0])  # the reach of the filter
        left = math.floor(x - margin)
        cutter, image = Cutter(level), Image.new("RGB", size)
        for row in range(0, size[1], _BAND):
            rows = min(_BAND, size[1] - row)
            start, end = y + row * step, y + (row + rows) * step
            top = math.floor(start - margin)
            extent = math.ceil(x + width + margin) - left, math.ceil(end + margin) - top
            with as_damage(self.path):
                band = Image.fromarray(cutter.plan([[left, top]], extent)()[0])
            inner = x - left, start - top, x + width - left, end - top
            image.paste(band.resize((size[0], rows), Image.Resampling.BICUBIC, inner), (0, row))
        return image

    def thumbnail(self, longest_side: int = 1024) -> Thumbnail:
        """The scanned area, from the pyramid: never the label, which may name the patient."""
        x, y, width, height = self.bounds
        scale = max(1.0, max(width, height) / longest_side)
        size = max(1, round(width / scale)), max(1, round(height / scale))
        return Thumbnail(self.read((x, y, size[0] * scale, size[1] * scale), size), (x, y), scale)

    def close(self) -> None:
        self._handles.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_slide(path: Path | str, resolution: float | None = None) -> Slide:
    """Open anything that OpenSlide reads, a folder with one DICOM slide, or a TIFF, PNG or JPEG.

    Args:
        resolution: The level-0 microns a pixel, if the file states none or an absurd one.
    """
    path = Path(path)
    with ExitStack() as handles:
        with as_damage(path):
            source = open_source(path, handles)
        if (longest := max(source.levels[0].size)) > LONGEST_SIDE:
            raise InputError(
                f"{path} is {longest:,} pixels long, and the limit is "
                f"{LONGEST_SIDE:,}. Export the tissue alone."
            )
        return Slide(path, source, resolution, handles.pop_all())
