"""Finding a slide's levels, through OpenSlide or as a plain TIFF, PNG or JPEG."""

import math
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from PIL import Image, JpegImagePlugin, PngImagePlugin

from survbind.errors import InputError
from survbind.io.pictures import require_intact
from survbind.io.slide_errors import CONVERT, not_colour, require_decodable, truncated
from survbind.io.slide_files import (
    is_dicom,
    is_tiff,
    require_whole_dicom,
    require_whole_tiff,
    slide_files,
)
from survbind.io.slide_levels import Level, flattened
from survbind.io.slide_tiff import Tiff

_CHUNK = 512
_MICRONS_AN_INCH = 25_400
_PICTURES = {b"\x89PN": PngImagePlugin.PngImageFile, b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile}

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Source:
    """What a file holds.

    Args:
        stated: The level-0 microns a pixel, across and down, as far as the file gives them.
        bounds: The scanned area's x, y, width and height, if that is not all of level 0.
    """

    levels: list[Level]
    stated: tuple[float, float] | None
    bounds: Box | None = None


def open_source(path: Path, handles: ExitStack) -> Source:
    files = slide_files(path)
    path = files[0]
    if is_dicom(path):
        for file in files:
            require_whole_dicom(file)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor in (None, "aperio", "generic-tiff") and is_tiff(path) and not is_dicom(path):
        return _tiff(path, vendor, handles)
    if vendor is None:
        return _picture(path, handles)
    try:
        return _through_openslide(path, handles, _CHUNK)
    except openslide.OpenSlideError as error:
        if is_tiff(path):
            require_whole_tiff(path)
        raise InputError(
            f"OpenSlide cannot read {path} ({error}). If copying it again does not help, export "
            "it from the scanner's software as SVS or tiled TIFF."
        ) from error


def _tiff(path: Path, vendor: str | None, handles: ExitStack) -> Source:
    require_whole_tiff(path)
    tiff = Tiff(path, handles.enter_context(path.open("rb")))
    try:
        reference = _through_openslide(path, handles, chunk=None)
    except openslide.OpenSlideError:  # it has strips, or a codec that OpenSlide lacks
        return Source(tiff.levels([]), tiff.microns_per_pixel())
    levels = [tiff.direct(level) for level in reference.levels]
    if vendor == "aperio":
        return Source(levels, reference.stated or tiff.microns_per_pixel())
    return Source(tiff.levels(levels), tiff.microns_per_pixel())


def _through_openslide(path: Path, handles: ExitStack, chunk: int | None) -> Source:
    """Levels in chunks of whole stored tiles: at least `chunk` pixels a side, or one tile."""
    slide = handles.enter_context(openslide.OpenSlide(path))
    properties = slide.properties

    def side(index: int, name: str) -> int:
        tile = int(properties.get(f"openslide.level[{index}].tile-{name}", _CHUNK))
        if chunk is None:
            return tile
        # NDPI's tiles are thin bands, and an odd side could not be halved.
        return _CHUNK if tile % 16 or tile > 4 * _CHUNK else tile * math.ceil(chunk / tile)

    def level(index: int) -> Level:
        size = side(index, "width"), side(index, "height")
        require_decodable(path, *size)
        downsample = slide.level_downsamples[index]

        def decode(column: int, row: int, shrink: int) -> np.ndarray:
            corner = round(column * size[0] * downsample), round(row * size[1] * downsample)
            return flattened(slide.read_region(corner, index, size), shrink)

        return Level(slide.level_dimensions[index], downsample, size, decode, index)

    stated = bounds = None
    if across := properties.get("openslide.mpp-x"):
        stated = float(across), float(properties.get("openslide.mpp-y", across))
    if "openslide.bounds-x" in properties:
        x, y, width, height = (
            int(properties[f"openslide.bounds-{name}"]) for name in ("x", "y", "width", "height")
        )
        bounds = x, y, width, height
    return Source([level(index) for index in range(slide.level_count)], stated, bounds)


def _picture(path: Path, handles: ExitStack) -> Source:
    """A PNG or JPEG, which is decoded whole when its first pixel is asked for."""
    stream = handles.enter_context(path.open("rb"))
    if (opener := _PICTURES.get(stream.read(3))) is None:
        if not path.stat().st_size:
            raise truncated(path, 1)
        raise InputError(
            f"{path} is not a slide: OpenSlide does not know its format, and it is no TIFF, PNG "
            f"or JPEG. Check that this is the right file. Export any other format as SVS or TIFF."
        )
    stream.seek(0)
    try:
        image = handles.enter_context(opener(stream))
    except Image.DecompressionBombError as error:  # Pillow's own, lower limit for a JPEG
        raise InputError(f"{path} stores too many pixels in one piece. {CONVERT}") from error
    handles.callback(image.close)
    require_decodable(path, *image.size)
    if Image.getmodebase(image.mode) == "L":
        raise not_colour(path)
    lock = threading.Lock()

    def decode(column: int, row: int, shrink: int) -> np.ndarray:
        x, y = column * _CHUNK, row * _CHUNK
        box = x, y, min(x + _CHUNK, image.width), min(y + _CHUNK, image.height)
        with lock:
            if image.tile:  # which Pillow empties once it has decoded them
                require_intact(path.read_bytes())
            part = image.crop(box)
        return flattened(part, shrink)

    across, down = image.info.get("dpi", (0, 0))
    stated = (_MICRONS_AN_INCH / across, _MICRONS_AN_INCH / down) if across and down else None
    return Source([Level(image.size, 1.0, (_CHUNK, _CHUNK), decode)], stated)
