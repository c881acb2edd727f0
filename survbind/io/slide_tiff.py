"""Reading a TIFF's stored tiles or strips directly, in the colours that OpenSlide gives."""

import math
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF

from survbind.errors import InputError
from survbind.io.pictures import require_intact, require_sound_jpeg2000
from survbind.io.slide_errors import CONVERT, damaged, not_colour, require_decodable, truncated
from survbind.io.slide_jpeg import JpegTiles
from survbind.io.slide_levels import Decoder, Level, flattened

# By TIFF's code for a unit, or by OME's and ImageJ's name.
_MICRONS = {2: 25_400, 3: 10_000, "mm": 1e3, "nm": 1e-3}
_MICRONS |= dict.fromkeys(["µm", "um", "micron", "\\u00B5m"], 1)
_STRIP_SHRINK = 16
_JPEG_2000 = (33003, 33004, 33005, 34712)


class Tiff:
    """An open TIFF whose pixel data is all there."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path, self._stream, self._lock = path, stream, threading.Lock()
        self._file = tifffile.TiffFile(stream)
        self._first: Any = self._file.pages.first
        # OME-TIFF keeps its pyramid below the first page, where OpenSlide does not look.
        self._pages: list[Any] = [*self._file.pages, *(self._first.pages or [])]
        for page in self._pages:
            if not len(page.dataoffsets) == len(page.databytecounts) >= math.prod(page.chunked):
                raise damaged(path, "it lists too few tiles for its size")
            end = int(np.add(page.dataoffsets, page.databytecounts).max(initial=0))
            if end > self._file.filehandle.size:
                raise truncated(path, end)
        if self._first.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
            raise not_colour(path)

    def microns_per_pixel(self) -> tuple[float, float] | None:
        if self._file.is_ome:
            pixels = ElementTree.fromstring(self._first.description).find(".//{*}Pixels")
            if pixels is not None and (x := pixels.get("PhysicalSizeX")):
                unit = _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
                return unit * float(x), unit * float(pixels.get("PhysicalSizeY", x))
        name = (self._file.imagej_metadata or {}).get("unit", self._first.resolutionunit)
        if name in _MICRONS and "XResolution" in self._first.tags and all(self._first.resolution):
            across, down = self._first.resolution
            return _MICRONS[name] / across, _MICRONS[name] / down
        return None

    def direct(self, reference: Level) -> Level:
        """One of OpenSlide's levels, read directly if its tiles are plain 8-bit colour."""
        for page in self._pages:
            size, chunk = (page.imagewidth, page.imagelength), (page.tilewidth, page.tilelength)
            if (size, chunk) == (reference.size, reference.chunk):
                level = replace(reference, downsample=self._downsample(page))
                if _is_jpeg(page):
                    return replace(level, decode=self._jpeg(page, reference))
                if _is_rgb(page) and page.compression != COMPRESSION.APERIO_JP2000_YCBC:
                    return replace(level, decode=self._tiles(page))
        return reference

    def levels(self, known: list[Level]) -> list[Level]:
        """The pyramid of a TIFF that is no scanner's own, beyond what OpenSlide found of it."""
        levels = list(known) or [self._level(self._first, 0)]
        width, height = levels[0].size
        for page in sorted(self._pages, key=lambda page: -page.imagewidth):
            # A label or an overview of the glass has another shape, or is not tiled.
            same_shape = abs(page.imagewidth * height / width - page.imagelength) <= 2
            smaller = page.imagewidth < levels[-1].size[0]
            if page.is_tiled and page.is_reduced and same_shape and smaller:
                levels.append(self._level(page, len(levels)))
        return levels

    def _level(self, page: Any, index: int) -> Level:
        if page.dtype not in (np.uint8, np.uint16) or page.compression not in TIFF.DECOMPRESSORS:
            raise InputError(f"{self.path} has an unusual sample type or compression. {CONVERT}")
        size = (page.imagewidth, page.imagelength)
        if page.is_tiled:
            chunk = (page.tilewidth, page.tilelength)
            decode = self._jpeg(page) if _is_jpeg(page) else self._tiles(page)
        else:
            rows = _STRIP_SHRINK if page.is_final else math.lcm(page.rowsperstrip, _STRIP_SHRINK)
            rows = min(rows, _rounded_up(size[1]))
            chunk, decode = (_rounded_up(size[0]), rows), self._strips(page, rows)
        require_decodable(self.path, *chunk)
        return Level(size, self._downsample(page), chunk, decode, index)

    def _downsample(self, page: Any) -> float:
        """The whole factor that a level was made by, which the rounding of its size hides."""
        full = np.array([self._first.imagewidth, self._first.imagelength])
        size = page.imagewidth, page.imagelength
        whole = round(ratio := float(np.mean(full / size)))
        return float(whole) if (abs(full / whole - size) < 1).all() else ratio

    def _jpeg(self, page: Any, reference: Level | None = None) -> Decoder:
        """Decodes at the size needed. OpenSlide has the last word on any tile that is unusual."""
        tiles = JpegTiles(page)
        columns = -(-page.imagewidth // page.tilewidth)

        def decode(column: int, row: int, shrink: int) -> np.ndarray | None:
            if not (data := self._segment(page, row * columns + column)):
                # OpenSlide fills the gaps of a smaller level from a larger one.
                if reference is None or reference.index == 0:
                    return None
                return reference.decode(column, row, shrink)
            try:
                return tiles.decode(data, shrink)
            except ValueError:
                if reference is None:
                    raise
                return reference.decode(column, row, shrink)

        return decode

    def _tiles(self, page: Any) -> Decoder:
        columns = -(-page.imagewidth // page.tilewidth)

        def decode(column: int, row: int, shrink: int) -> np.ndarray | None:
            index = row * columns + column
            return _rgb(self._decoded(page, index), shrink) if page.databytecounts[index] else None

        return decode

    def _strips(self, page: Any, rows: int) -> Decoder:
        def decode(_: int, row: int, shrink: int) -> np.ndarray:
            top, bottom = row * rows, min((row + 1) * rows, page.imagelength)
            if page.is_final:
                return _rgb(self._raw_rows(page, top, bottom), shrink)
            strips = range(top // page.rowsperstrip, -(-bottom // page.rowsperstrip))
            return _rgb(np.concatenate([self._decoded(page, index) for index in strips]), shrink)

        return decode

    def _raw_rows(self, page: Any, top: int, bottom: int) -> np.ndarray:
        """Rows of an uncompressed page, which is often one strip however large it is."""
        planes, _, height, width, samples = page.shaped
        dtype = page.dtype.newbyteorder(self._file.byteorder)
        line = width * samples * dtype.itemsize
        parts = [
            self._bytes(page.dataoffsets[0] + (plane * height + top) * line, (bottom - top) * line)
            for plane in range(planes)
        ]
        return np.dstack([np.frombuffer(p, dtype).reshape(-1, width, samples) for p in parts])

    def _decoded(self, page: Any, index: int) -> np.ndarray:
        """One tile or strip, with its colour planes together."""
        count = len(page.dataoffsets)
        planes = []
        for plane in range(index, count, count // page.shaped[0]):
            data, tables = self._segment(page, plane), page.jpegtables
            if page.compression == COMPRESSION.JPEG:
                require_intact(tables[:-2] + data[2:] if tables else data)
            elif page.compression in _JPEG_2000:
                require_sound_jpeg2000(data, *_chunk_size(page))
            planes.append(page.decode(data, plane, jpegtables=tables)[0][0])
        return np.dstack(planes)

    def _segment(self, page: Any, index: int) -> bytes:
        return self._bytes(page.dataoffsets[index], page.databytecounts[index])

    def _bytes(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            return self._stream.read(count)


def _chunk_size(page: Any) -> tuple[int, int]:
    return page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip


def _rounded_up(length: int) -> int:
    return length + -length % _STRIP_SHRINK


def _has_three_bytes(page: Any) -> bool:
    return page.shaped[-1] == 3 and page.dtype == np.uint8


def _is_rgb(page: Any) -> bool:
    return _has_three_bytes(page) and page.photometric == PHOTOMETRIC.RGB


def _is_jpeg(page: Any) -> bool:
    return _has_three_bytes(page) and page.compression == COMPRESSION.JPEG


def _rgb(pixels: np.ndarray, shrink: int) -> np.ndarray:
    if pixels.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    if shrink == 1 and pixels.shape[2] == 3:
        return pixels
    return flattened(Image.fromarray(pixels[..., :4]), shrink)
