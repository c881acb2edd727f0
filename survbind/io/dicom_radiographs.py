"""The pixels of a DICOM radiograph, once its tags allow that it is a frontal chest."""

import re
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut

from survbind.errors import InputError
from survbind.io.dicom import decode_pixels

# Projection radiography, and the codes that digitised film and converted pictures carry.
_MODALITIES = {"CR", "DX", "DR", "RG", "SC", "OT"}
_CHEST = re.compile(r"CHEST|THORA|TORA|LUNG|PULM|RIB|HEART|MEDIAST|BRUST|CXR|PORT|UNKNOWN")
_NOT_FRONTAL = re.compile(r"\b(LL|RL|RLO|LLO|[LR][AP]O|LAT|LATERAL|OBL|OBLIQUE|SWIMMERS)\b")
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def dicom_shape(path: Path) -> tuple[int, int]:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if not (header.get("Columns") and header.get("Rows")):
        raise _no_image(path)
    return int(header.Columns), int(header.Rows)


def dicom_pixels(path: Path) -> np.ndarray:
    """Float32 grey levels in which bone is highest."""
    dataset = pydicom.dcmread(path, force=True)
    if reason := _why_not_a_frontal_chest(dataset):
        raise InputError(
            f"{path} is not a frontal chest radiograph: {reason}. Give the study's PA or AP "
            "chest image, or correct the tag if it is wrong."
        )
    if "PixelData" not in dataset:
        raise _no_image(path)
    pixels = decode_pixels(path, dataset)
    photometric = dataset.get("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)
    if pixels.ndim == 3:
        return pixels[..., :3].astype(np.float32) @ _LUMA
    grey = apply_modality_lut(pixels, dataset).astype(np.float32)
    return -grey if photometric == "MONOCHROME1" else grey


def _no_image(path: Path) -> InputError:
    return InputError(
        f"{path} is a DICOM file with no image: it is truncated, or is a report or an index. "
        "Copy it again, or give the radiograph's own file."
    )


def _why_not_a_frontal_chest(dataset: pydicom.Dataset) -> str | None:
    def tag(name: str) -> str:
        return str(dataset.get(name) or "").strip().upper().replace("_", " ")

    if (modality := tag("Modality")) and modality not in _MODALITIES:
        return f"its Modality is {modality}"
    if (part := tag("BodyPartExamined")) and not _CHEST.search(part):
        return f"its BodyPartExamined is {part}"
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        return f"it has {frames} frames"
    if _NOT_FRONTAL.search(view := tag("ViewPosition")):
        return f"its ViewPosition is {view}"
    if view in ("PA", "AP"):
        return None
    for code in dataset.get("ViewCodeSequence") or []:
        if _NOT_FRONTAL.search(meaning := str(code.get("CodeMeaning") or "").upper()):
            return f"its ViewCodeSequence says {meaning}"
    # Rows that run to the patient's front or back are those of a lateral view.
    if (orientation := dataset.get("PatientOrientation")) and orientation[0][:1] in ("A", "P"):
        return f"its PatientOrientation, {'/'.join(orientation)}, is that of a lateral view"
    return None
