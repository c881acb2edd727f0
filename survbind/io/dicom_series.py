"""A DICOM series as a volume. Slices are placed by their positions, never by their file names."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_modality_lut

from survbind.errors import InputError
from survbind.io.dicom import decode_pixels, is_dicom
from survbind.io.scan import LPS_TO_RAS, Scan

_MOST_FILES = 20_000
_POSITION_TOLERANCE = 0.15  # of a step: above the rounding of positions, below any missing slice
_SAME_PLACE_MM = 0.01
_CLUTTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class _Slice:
    file: Path
    frame: int
    series: str
    label: str
    localiser: bool
    size: tuple[int, int]
    position: np.ndarray | None
    steps: np.ndarray | None  # in millimetres, to the next column and to the next row
    hounsfield: bool | None
    count: int  # of the images that were acquired with it, or 0 if that is not known


def series_files(path: Path) -> list[Path]:
    """The files in a folder and below it, apart from those that file managers leave."""
    if not path.is_dir():
        return [path]
    files = []
    for file in path.rglob("*"):
        hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if not (hidden or file.name.lower() in _CLUTTER or file.is_dir()):
            files.append(file)
        if len(files) > _MOST_FILES:
            raise InputError(f"{path} holds over {_MOST_FILES:,} files. Give one series' folder.")
    return sorted(files)


def open_series(path: Path) -> Scan:
    """A folder that holds one series, or one file that holds all of its frames."""
    found = [own for file in series_files(path) for own in _slices_of(file)]
    slices, affine = _stack(path, _one_series(path, found))
    _require_whole(path, slices, localisers=len(found) - len(slices))
    shape = (*slices[0].size, len(slices))
    return Scan(shape, LPS_TO_RAS @ affine, partial(_read, slices, shape), slices[0].hounsfield)


def _slices_of(file: Path) -> list[_Slice]:
    if not is_dicom(file):
        if file.suffix.lower() in (".dcm", ".ima") or not file.stat().st_size:
            raise InputError(f"{file} is empty or is not DICOM. Copy it again, or remove it.")
        return []
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    if not (header.get("Rows") and header.get("Columns")):
        if not kind or "Image Storage" in kind.name:
            raise InputError(f"{file} is truncated: it has no image. Copy it again.")
        return []  # an index, a report or a set of contours
    if header.get("Modality") == "SM":
        raise InputError(f"{file} is a microscope slide. Give it to a `Slides` modality.")
    if "MOSAIC" in (header.get("ImageType") or ""):
        raise InputError(f"{file} is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
    frames = int(header.get("NumberOfFrames") or 1)
    if frames > 1 and len(header.get("PerFrameFunctionalGroupsSequence") or []) != frames:
        raise InputError(
            f"{file} does not give a position for each of its {frames} frames. If it is a CT or "
            "MRI volume, export it again, or convert it to NIfTI."
        )
    return [_slice(file, header, frame) for frame in range(frames)]


def _slice(file: Path, header: pydicom.Dataset, frame: int) -> _Slice:
    def tag(group: str, name: str) -> Any:
        return _holder(header, frame, group).get(name)

    position = tag("PlanePositionSequence", "ImagePositionPatient")
    axes = tag("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = tag("PixelMeasuresSequence", "PixelSpacing")
    placed = position and axes and spacing and header.get("SamplesPerPixel", 1) == 1
    names = (header.get(name) for name in ("Modality", "SeriesNumber", "SeriesDescription"))
    return _Slice(
        file,
        frame,
        str(header.get("SeriesInstanceUID")),
        " ".join(str(name) for name in names if name),
        "LOCALIZER" in (header.get("ImageType") or ""),
        (int(header.Columns), int(header.Rows)),
        np.array(position, float).reshape(3) if placed else None,
        # DICOM gives the distance between rows first, but the direction along a row first.
        np.array(axes, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]
        if placed
        else None,
        _is_hounsfield(header, _holder(header, frame, "PixelValueTransformationSequence")),
        _stated_count(header),
    )


def _is_hounsfield(header: pydicom.Dataset, scaling: pydicom.Dataset) -> bool | None:
    """Converters write CT on anything, so that counts only with a scanner's offset for air."""
    if (modality := header.get("Modality")) in ("MR", "PT", "NM"):
        return False
    offset, unit = scaling.get("RescaleIntercept") or 0, scaling.get("RescaleType") or "HU"
    return True if modality == "CT" and unit == "HU" and float(offset) <= -1000 else None


def _stated_count(header: pydicom.Dataset) -> int:
    if "DERIVED" in (header.get("ImageType") or ""):  # a reformat inherits its source's count
        return 0
    with suppress(TypeError, ValueError):
        return int(header.get("NumberOfSlices") or header.get("ImagesInAcquisition") or 0)
    return 0


def _holder(dataset: pydicom.Dataset, frame: int, group: str) -> pydicom.Dataset:
    """What holds a frame's tags: its own functional group, the shared one, or the file itself."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    return next((groups.get(group)[0] for groups in (*own, *shared) if groups.get(group)), dataset)


def _one_series(path: Path, found: list[_Slice]) -> list[_Slice]:
    if not found:
        raise InputError(
            f"{path} holds no DICOM image. Give the folder of a series, or a NIfTI or NRRD file."
        )
    if not (slices := [own for own in found if not own.localiser]):
        raise InputError(f"{path} is a localiser (scout), not a volume. Give the series itself.")
    if len(sizes := Counter(own.series for own in slices)) > 1:
        first = {own.series: own for own in reversed(slices)}
        listed = "; ".join(
            f"{first[series].label}, {count} slices, such as {first[series].file.name}"
            for series, count in sizes.most_common(6)
        )
        raise InputError(
            f"{path} holds {len(sizes)} series ({listed}). Put each in a folder of its own, and "
            "name those that you want, separated by ';'."
        )
    if len(slices) == 1:
        raise InputError(
            f"{path} is a single 2-D image ({slices[0].label}), not a volume. If it is one slice "
            "of a series, give the folder that holds them all."
        )
    return slices


def _stack(path: Path, slices: list[_Slice]) -> tuple[list[_Slice], np.ndarray]:
    """The slices in order, and their affine, which is sheared if the gantry was tilted."""
    steps = slices[0].steps
    for own in slices:
        if steps is None or own.steps is None:
            raise InputError(
                f"{own.file} is in colour, or lacks its position, orientation or pixel spacing. "
                "Give the scanner's original series, not a screen capture or a radiograph."
            )
        if own.size != slices[0].size or not np.allclose(own.steps, steps, atol=1e-3):
            raise InputError(
                f"{path} mixes slices of different orientations or sizes, as a localiser does "
                f"({slices[0].file.name} and {own.file.name}). Keep one stack in the folder."
            )
    assert steps is not None
    normal = np.cross(*steps)
    positions = np.array([own.position for own in slices])
    heights = positions @ normal / (np.linalg.norm(normal) or 1)
    order = np.argsort(heights)
    slices, positions, gaps = [slices[i] for i in order], positions[order], np.diff(heights[order])

    def pair(gap: np.integer) -> str:
        return f"{slices[gap].file.name} and {slices[gap + 1].file.name}"

    if gaps.min() < _SAME_PLACE_MM:
        raise InputError(
            f"{path} has several images at one position ({pair(gaps.argmin())}): it is 4-D, with "
            "several phases, echoes or b-values, or holds copies. Keep one image a position."
        )
    step = (positions[-1] - positions[0]) / len(gaps)
    even = positions[0] + np.arange(len(slices))[:, None] * step
    if np.linalg.norm(positions - even, axis=1).max() > _POSITION_TOLERANCE * gaps.mean():
        odd = np.abs(gaps - np.median(gaps)).argmax()
        raise InputError(
            f"{path} has missing or unevenly spaced slices: {pair(odd)} are {gaps[odd]:.3g} mm "
            f"apart, where {np.median(gaps):.3g} mm is usual. Copy the whole series again or, if "
            "it was acquired so, resample it to an even NIfTI with dcm2niix."
        )
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps, step, positions[0]])
    return slices, affine


def _require_whole(path: Path, slices: list[_Slice], localisers: int) -> None:
    """Refuse a series that lacks slices at an end, unless its count has another explanation."""
    found, stated = len(slices), min(own.count for own in slices)
    one_phase = stated % found == 0
    thicker_ct = slices[0].hounsfield is not False and stated >= 2 * found - 1
    if found + localisers < stated and not (one_phase or thicker_ct):
        raise InputError(
            f"{path} has {found} slices, and its headers count {stated}: it lacks its first or "
            "last ones. Copy the whole series again or, if they were left out on purpose, convert "
            "it to NIfTI with dcm2niix."
        )


def _read(slices: list[_Slice], shape: tuple[int, ...]) -> np.ndarray:
    voxels = np.empty(shape[::-1], dtype=np.float32)
    of_file: dict[Path, list[tuple[int, int]]] = {}
    for depth, own in enumerate(slices):
        of_file.setdefault(own.file, []).append((depth, own.frame))
    for file, frames in of_file.items():
        try:
            dataset = pydicom.dcmread(file, force=True)
            pixels = decode_pixels(file, dataset).reshape(-1, *voxels.shape[1:])
        except (AttributeError, EOFError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{file} is truncated or damaged ({cause}). Copy it again.") from error
        for depth, frame in frames:
            scaling = _holder(dataset, frame, "PixelValueTransformationSequence")
            voxels[depth] = apply_modality_lut(pixels[frame], scaling)
    return voxels.T
