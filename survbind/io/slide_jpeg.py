"""Decoding a TIFF's JPEG tiles at a fraction of their size."""

import math
from functools import reduce
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image
from tifffile import PHOTOMETRIC

from survbind.io.slide_levels import flattened

_MOST_SHRINK = 8
_MOST_SUMMED = 16  # the side of the largest square whose sum fits 16 bits
# libjpeg's scaled decoding does not smooth subsampled colour, as its full decoding does. That took
# CLIP's features to a cosine of 0.95 with OpenSlide's, so these last halvings are plain averages.
_AVERAGED_IF_SUBSAMPLED = 4
_BLANK_BITS_A_PIXEL = 0.5  # such a tile, mostly glass, has no colour detail to smooth
# Adobe's marker. One more byte tells libjpeg whether the samples are RGB (0) or YCbCr (1).
_START = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


class JpegTiles:
    """The tiles of one page. As in OpenSlide, the page's tag says what their colours mean."""

    def __init__(self, page: Any) -> None:
        ycbcr = page.photometric == PHOTOMETRIC.YCBCR
        self._start = _START + bytes([ycbcr]) + _without_markers(page.jpegtables or b"")[:-2]
        self._size = page.tilewidth, page.tilelength
        self._averaged = _AVERAGED_IF_SUBSAMPLED if ycbcr and page.subsampling != (1, 1) else 1

    def decode(self, data: bytes, shrink: int) -> np.ndarray:
        """RGB pixels, `shrink` times smaller than stored. Any flaw raises `ValueError`."""
        blank = 8 * len(data) < _BLANK_BITS_A_PIXEL * math.prod(self._size)
        scale = min(max(1, shrink // (1 if blank else self._averaged)), _MOST_SHRINK)
        width, height = self._size[0] // scale, self._size[1] // scale
        mode = "RGB" if scale == shrink else "RGBX"
        pixels = simplejpeg.decode_jpeg(
            self._start + _without_markers(data), mode, min_height=height, min_width=width
        )
        if pixels.shape[:2] != (height, width):
            raise ValueError("a tile has the wrong size")
        return pixels if scale == shrink else _averaged(pixels, shrink // scale)


def _averaged(rgbx: np.ndarray, factor: int) -> np.ndarray:
    """RGB means of squares, as from Pillow's `reduce` but at twice its speed."""
    if factor > _MOST_SUMMED:
        return flattened(Image.fromarray(rgbx[..., :3]), factor)
    rows = np.add(rgbx[::factor], rgbx[1::factor], dtype=np.uint16)
    for row in range(2, factor):
        rows += rgbx[row::factor]
    pixels = rows.view(np.uint64)  # so that one addition sums every channel
    sums = reduce(np.add, (pixels[:, column::factor] for column in range(factor))).view(np.uint16)
    sums += factor**2 // 2
    sums >>= 2 * (factor.bit_length() - 1)
    means = np.empty((*sums.shape[:2], 3), np.uint8)
    for channel in range(3):  # several times faster than all at once
        means[..., channel] = sums[..., channel]
    return means


def _without_markers(jpeg: bytes) -> bytes:
    """A JPEG stream less its start, and less the markers that could name other colours."""
    at = 2
    while b"\xff\xe0" <= jpeg[at : at + 2] <= b"\xff\xef":
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg[at:]
