"""Recognising a DICOM file, and decoding its pixels."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import get_decoder
from pydicom.uid import (
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEG2000TransferSyntaxes,
    JPEGExtended12Bit,
    UncompressedTransferSyntaxes,
)

from survbind.errors import InputError


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    # Old archives omit the preamble, and begin with a tag of group 2 or 8.
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def decode_pixels(path: Path, dataset: pydicom.FileDataset) -> np.ndarray:
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
        )
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoders = set(get_decoder(syntax).available_plugins)
    except NotImplementedError:
        decoders = set()
    packages = "python-gdcm"
    if syntax == JPEGExtended12Bit and dataset.BitsStored > 8:
        # The other decoders take this syntax at 8 bits only.
        decoders, packages = decoders & {"pylibjpeg"}, "pylibjpeg pylibjpeg-libjpeg"
    elif syntax in JPEG2000TransferSyntaxes:
        packages = "pylibjpeg pylibjpeg-openjpeg"
    if not decoders and syntax not in UncompressedTransferSyntaxes:
        raise InputError(
            f"{path} is compressed as '{syntax.name}', which no installed package decodes. "
            f"Try `pip install {packages}`, or export it uncompressed."
        )
    return dataset.pixel_array
