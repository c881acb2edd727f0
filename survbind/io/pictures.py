"""Damage in JPEG, JPEG 2000 and PNG that the usual decoders pass over."""

import re
import struct
from io import BytesIO

import simplejpeg
from PIL import PngImagePlugin

_FRAME_MARKERS = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2", b"\xff\xc3")
_J2K_START = b"\xff\x4f\xff\x51"
_J2K_PRECINCTS, _J2K_RAW_BITS = 0x01, 0x41  # the latter: bypass, or high-throughput coding
_SIGNS_OF_DAMAGE = ("Corrupt JPEG data", "Premature end")
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")


def require_intact(picture: bytes) -> None:
    """Raise `OSError` if a PNG fails its checksums, or a JPEG's codes do not fill its frame."""
    if picture.startswith(b"\x89PNG"):
        try:
            PngImagePlugin.PngImageFile(BytesIO(picture)).verify()
        except SyntaxError as error:
            raise OSError(error) from error
    elif picture.startswith(b"\xff\xd8"):
        try:
            simplejpeg.decode_jpeg(_as_eight_bits(picture), "GRAY")
        except ValueError as error:
            # Any other complaint may be of a harmless quirk, which is for the decoder to judge.
            if str(error).startswith(_SIGNS_OF_DAMAGE) and not _is_padded(picture, str(error)):
                raise OSError(error) from error


def require_sound_jpeg2000(picture: bytes, width: int, height: int) -> None:
    """Raise `ValueError` if the image is larger than `width` by `height`, or has a zeroed block."""
    start = picture.index(_J2K_START)
    # The decoder believes a damaged size, and then takes all the memory that there is.
    length, right, bottom, left, top, colours = struct.unpack_from(">H2x4I16xH", picture, start + 4)
    if right - left > width or bottom - top > height:
        raise ValueError("a JPEG 2000 image is larger than its file states")
    coding = picture.index(b"\xff\x52", start + 4 + length)
    style, layers, levels, modes = struct.unpack_from(">BxHxB2xB", picture, coding + 4)
    if style & _J2K_PRECINCTS or modes & _J2K_RAW_BITS:  # these can have any run of zeros
        return
    # Arithmetic codes have no long run of zeros, but each empty packet may be one zero.
    codes = picture[coding:].partition(b"\xff\x93")[2]
    if b"\xff\xd9" in codes:
        codes = codes.rpartition(b"\xff\xd9")[0].rstrip(b"\0")
    if bytes(min(256 + layers * (levels + 1) * colours, len(picture))) in codes:
        raise ValueError("a JPEG 2000 image has a block of zeros")


def _is_padded(jpeg: bytes, complaint: str) -> bool:
    """Some encoders leave bytes between the headers, or zeros after the last pixel."""
    if not (stray := _STRAY_BYTES.search(complaint)):
        return False
    if stray[2] == "d9":
        return jpeg.rpartition(b"\xff\xd9")[0].endswith(bytes(int(stray[1])))
    return stray[2] in ("c0", "c1", "c2", "c3", "c4", "da", "db", "dd")


def _as_eight_bits(jpeg: bytes) -> bytes:
    """Only simplejpeg reports damage, and it takes only 8 bits. Codes parse alike at any depth."""
    at = 2
    while at < len(jpeg) and not jpeg.startswith(_FRAME_MARKERS, at):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg[: at + 4] + b"\x08" + jpeg[at + 5 :] if at < len(jpeg) else jpeg
