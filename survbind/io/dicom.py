"""Recognising a DICOM file, and decoding its pixels."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import pixel_array
from pydicom.uid import (
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    RLELossless,
    UncompressedTransferSyntaxes,
)

from survbind.errors import InputError
from survbind.io.dicom_codecs import PLUGIN, SYNTAXES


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
    if syntax not in (*SYNTAXES, *UncompressedTransferSyntaxes, RLELossless):
        raise InputError(
            f"{path} is compressed as '{syntax.name}', which no installed package decodes. "
            "Export it uncompressed."
        )
    return pixel_array(dataset, decoding_plugin=PLUGIN if syntax in SYNTAXES else "pydicom")
