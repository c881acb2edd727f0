"""Simulated H&E slides, and writing any pixels as a scanner would."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageDraw

GLASS = (243, 243, 243)
TILE = 256
_STEPS = (1, 4, 16, 64)
_EOSIN, _HAEMATOXYLIN = np.array([232, 160, 200]), np.array([95, 55, 140])


def draw_slide(random: np.random.Generator, level: float, side: int = 896) -> np.ndarray:
    """A piece of tissue on glass at 1 micron a pixel, as uint8 RGB.

    Its nuclei are denser, larger and darker the higher `level` is, which is about N(0, 1).
    """
    grade = 1 / (1 + np.exp(-0.9 * level))
    stroma = _EOSIN + random.normal(0, 2, 3) - 20 * grade
    shade = _smooth(random, side, 6)
    palette = stroma + np.linspace(-1, 1, 256)[:, None] * np.array([16, 45, 28])
    shade.putpalette(palette.clip(0, 255).astype(np.uint8).tobytes())
    image = shade.convert("RGB")
    draw = ImageDraw.Draw(image)
    count = round(side**2 * (0.0005 + 0.004 * grade))
    centres = random.uniform(0, side, (count, 2))
    radii = random.uniform(0.7, 1.3, (count, 2)) * (2.8 + 1.6 * grade)
    colours = (_HAEMATOXYLIN + 50 * (0.6 - grade) + random.normal(0, 10, (count, 1))).astype(int)
    boxes = np.hstack([centres - radii, centres + radii]).tolist()
    for box, colour in zip(boxes, colours.tolist(), strict=True):
        draw.ellipse(box, tuple(colour))
    angles = np.linspace(0, 2 * np.pi, 90)
    waves = sum(
        random.uniform(0, 0.03) * np.cos(k * angles + random.uniform(0, 7)) for k in (2, 3, 5)
    )
    outline = side * (0.5 + (0.41 + waves) * np.array([np.cos(angles), np.sin(angles)]))
    glass = Image.new("1", image.size, 1)
    ImageDraw.Draw(glass).polygon(outline.T.ravel().tolist(), 0)
    image.paste(GLASS, mask=glass)
    return np.array(image)


def write_slide(
    path: Path, pixels: np.ndarray, microns_per_pixel: float | None, pyramid: bool = True
) -> Path:
    """Write uint8 RGB pixels as tiled JPEG: an Aperio slide for `.svs`, or else a generic TIFF."""
    height, width = pixels.shape[:2]
    image = Image.fromarray(pixels)

    def tiles(step: int) -> Iterator[bytes]:
        level = np.asarray(image.reduce(step))[: height // step, : width // step]
        level = np.pad(
            level, [(0, -length % TILE) for length in level.shape[:2]] + [(0, 0)], "edge"
        )
        for y in range(0, level.shape[0], TILE):
            for x in range(0, level.shape[1], TILE):
                yield _encoded(level[y : y + TILE, x : x + TILE], path)

    return _write(path, (width, height), microns_per_pixel, pyramid, tiles)


def write_large_slide(
    path: Path,
    side: int,
    tissue: np.ndarray,
    microns_per_pixel: float,
    areas: Sequence[tuple[int, int, int, int]],
    pyramid: bool = True,
) -> Path:
    """Write a slide of any size in seconds, by encoding each distinct tile once.

    Args:
        tissue: A square of pixels, 256 times a power of two a side, that is repeated over `areas`.
        areas: The x, y, width and height of each piece of tissue, in level-0 pixels. They are
            rounded to whole stored tiles, and the rest is glass with a scanner's noise.
    """
    covered = np.zeros((-(-side // TILE) + _STEPS[-1],) * 2, bool)
    for x, y, width, height in areas:
        covered[y // TILE : (y + height) // TILE, x // TILE : (x + width) // TILE] = True
    noise = np.random.default_rng(0).normal(0, 1.5, (TILE, TILE, 1))

    def tiles(step: int) -> Iterator[bytes]:
        small = np.asarray(Image.fromarray(tissue).reduce(step))
        period = max(1, len(small) // TILE)
        pattern = np.tile(small, (period * TILE // len(small),) * 2 + (1,))
        glass = (GLASS + noise / step).round().astype(np.uint8)

        @cache
        def tile(column: int, row: int, cover: bytes) -> bytes:
            mask = np.frombuffer(cover, bool).reshape(step, step, 1)
            mask = mask.repeat(TILE // step, 0).repeat(TILE // step, 1)
            return _encoded(
                np.where(mask, pattern[row * TILE :, column * TILE :][:TILE, :TILE], glass), path
            )

        for row, column in np.ndindex((-(-(side // step) // TILE),) * 2):
            cover = covered[row * step : (row + 1) * step, column * step : (column + 1) * step]
            yield tile(column % period, row % period, cover.tobytes())

    return _write(path, (side, side), microns_per_pixel, pyramid, tiles)


def _smooth(random: np.random.Generator, side: int, grain: int) -> Image.Image:
    coarse = random.integers(0, 256, (side // grain,) * 2, np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BILINEAR)


def _is_aperio(path: Path) -> bool:
    return Path(path).suffix == ".svs"


def _jpeg_settings(path: Path) -> dict[str, Any]:
    """Aperio's scanners store RGB, and most others YCbCr with subsampled colour."""
    if _is_aperio(path):
        return {"level": 70, "outcolorspace": "rgb"}
    return {"level": 85, "outcolorspace": "ycbcr"}


def _encoded(tile: np.ndarray, path: Path) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), **_jpeg_settings(path)))


def _write(
    path: Path,
    size: tuple[int, int],
    microns_per_pixel: float | None,
    pyramid: bool,
    tiles: Callable[[int], Iterator[bytes]],
) -> Path:
    width, height = size
    steps = [step for step in _STEPS[1:] if pyramid and min(size) // step >= TILE // 4]
    description = None
    if _is_aperio(path):
        description = f"Aperio Image Library (simulated)\n{width}x{height} ({TILE}x{TILE}) JPEG"
        description += f"|MPP = {microns_per_pixel}" if microns_per_pixel else ""
    with tifffile.TiffWriter(path, bigtiff=width * height > 2**31) as file:
        for step in [1, *steps]:
            file.write(
                tiles(step),
                shape=(height // step, width // step, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                compressionargs=_jpeg_settings(path),
                photometric="rgb",
                subfiletype=int(step > 1),
                description=description,
                metadata=None,
                resolution=(1e4 / (step * microns_per_pixel),) * 2 if microns_per_pixel else None,
                resolutionunit="centimeter" if microns_per_pixel else None,
            )
    return Path(path)
