"""A pydicom plugin for the JPEG family, whose decoders raise on a damaged frame.

pydicom would otherwise prefer GDCM wherever that is installed, and GDCM aborts the process.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from survbind.io.pictures import require_intact, require_sound_jpeg2000

PLUGIN = "survbind"
SYNTAXES = {*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes}
SYNTAXES -= {uid.JPEG2000MC, uid.JPEG2000MCLossless}  # which pydicom cannot decode


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEGTransferSyntaxes:
        require_intact(frame)
        # Colours stay as they are stored, for pydicom to convert.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        # Not `jpeg_decode`, which falls back on a library that crashes on a damaged table.
        pixels = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(frame)
    else:
        require_sound_jpeg2000(frame, runner.columns, runner.rows)
        pixels = imagecodecs.jpeg2k_decode(frame)
    too_deep = pixels.itemsize > runner.pixel_dtype.itemsize
    if too_deep or pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the image is not of the size or depth that its header states")
    runner.set_option("planar_configuration", 0)
    return pixels.astype(runner.pixel_dtype).tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
