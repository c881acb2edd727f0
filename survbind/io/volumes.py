"""CT and MRI volumes in NIfTI, NRRD or DICOM, with their geometry checked from the header."""

import gzip
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from survbind.errors import InputError
from survbind.io.dicom import is_dicom
from survbind.io.dicom_series import open_series, series_files
from survbind.io.scan import Scan

MOST_VOXELS = 2**30
_VOXEL_MM = (0.01, 50.0)
_MILLIMETRES = {"meter": 1000.0, "m": 1000.0, "cm": 10.0, "micron": 1e-3, "um": 1e-3}
_NRRD_SPACES = {
    name: np.diag([*signs, 1.0])
    for names, signs in {
        ("right-anterior-superior", "ras"): (1, 1, 1),
        ("left-anterior-superior", "las"): (-1, 1, 1),
        ("left-posterior-superior", "lps"): (-1, -1, 1),
    }.items()
    for name in names
}


def open_scan(path: Path) -> Scan:
    """Read headers alone. Whatever is wrong, now or in `read`, raises `InputError`."""
    name = path.name.lower()
    with _explained(path):
        if path.is_dir():
            scan = open_series(path)
        elif name.endswith((".nii", ".nii.gz")):
            scan = _open_nifti(path)
        elif name.endswith((".nrrd", ".nhdr")):
            scan = _open_nrrd(path)
        elif is_dicom(path):
            scan = open_series(path)
        else:
            raise InputError(
                f"{path} is not a volume that can be read. Give a NIfTI (.nii, .nii.gz) or NRRD "
                "file, or the folder of a DICOM series."
            )
    _check_geometry(path, scan)
    return replace(scan, read=partial(_finite_voxels, path, scan))


def scan_files(path: Path) -> list[Path]:
    """All the files that hold the volume."""
    if path.is_dir() or path.suffix.lower() not in (".nhdr", ".nrrd"):
        return series_files(path)
    import nrrd

    with _explained(path):
        header = nrrd.read_header(str(path))
    detached = header.get("data file") or header.get("datafile")
    return [path, path.parent / detached] if detached else [path]


def _open_nifti(path: Path) -> Scan:
    import nibabel

    image: Any = nibabel.load(path)
    shape, header = _three_axes(path, image.shape), image.header
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} has colour or complex voxels. Save one real value a voxel.")
    if not (header["sform_code"] or header["qform_code"]):
        raise _no_orientation(path, "its qform_code and sform_code are 0")
    compressed = path.suffix.lower() == ".gz"
    size = image.dataobj.offset + math.prod(shape) * image.get_data_dtype().itemsize
    if not compressed and path.stat().st_size < size:
        raise EOFError(f"it has {path.stat().st_size:,} of {size:,} bytes")

    def read() -> np.ndarray:
        with gzip.open(path) if compressed else path.open("rb") as stream:
            source = {"image": nibabel.FileHolder(fileobj=stream)}
            voxels = type(image).from_file_map(source, mmap=False).get_fdata(dtype=np.float32)
            stream.seek(0, os.SEEK_END)  # gzip verifies its checksum only there
        return voxels.reshape(shape)

    unit = _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)
    return Scan(shape, np.diag([unit, unit, unit, 1]) @ image.affine, read)


def _open_nrrd(path: Path) -> Scan:
    import nrrd

    header = nrrd.read_header(str(path))
    shape = _three_axes(path, tuple(header["sizes"].tolist()))
    to_ras = _NRRD_SPACES.get(header.get("space", "").lower())
    if to_ras is None or "space directions" not in header:
        raise _no_orientation(path, "it lacks an anatomical `space`, or `space directions`")
    affine = np.eye(4)
    affine[:3, :3] = header["space directions"][:3].T
    affine[:3, 3] = header.get("space origin", 0)
    affine[:3] *= _MILLIMETRES.get(header.get("space units", ["mm"])[0], 1.0)
    return Scan(
        shape, to_ras @ affine, lambda: nrrd.read(str(path))[0].astype(np.float32).reshape(shape)
    )


def _three_axes(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    if math.prod(shape[3:]) > 1:
        raise InputError(
            f"{path} is {len(shape)}-D, with shape {shape}. Save each phase or channel that you "
            "want as a 3-D file, and name them all, separated by ';'."
        )
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise InputError(f"{path} has shape {shape}: it is one slice. Give the whole volume.")
    return shape[:3]


def _no_orientation(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} does not say how it is oriented: {reason}. Convert it again from the original, "
        "with dcm2niix or 3D Slicer."
    )


def _check_geometry(path: Path, scan: Scan) -> None:
    if math.prod(scan.shape) > MOST_VOXELS:
        raise InputError(
            f"{path} has shape {scan.shape}, over the limit of {MOST_VOXELS:,} voxels. Crop or "
            "downsample it, or correct its header."
        )
    sizes = np.linalg.norm(scan.affine[:3, :3], axis=0)
    if not (
        np.isfinite(scan.affine).all()
        and _VOXEL_MM[0] <= sizes.min() <= sizes.max() <= _VOXEL_MM[1]
        and abs(np.linalg.det(scan.affine)) > 0.1 * sizes.prod()
    ):
        raise InputError(
            f"{path} has an impossible geometry: voxels of {' x '.join(f'{s:.3g}' for s in sizes)} "
            "mm, or axes that coincide. Correct the spacing, unit or directions in its header."
        )


def _finite_voxels(path: Path, scan: Scan) -> np.ndarray:
    """Masked maps mark their background with NaN, which becomes the darkest value."""
    with _explained(path), np.errstate(over="ignore"):
        voxels = scan.read()
    if not (finite := np.isfinite(voxels)).any():
        raise InputError(f"{path} holds only NaN or infinite values. Export it again.")
    return voxels if finite.all() else np.where(finite, voxels, voxels[finite].min())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{path} cannot be opened ({error}). Check it.") from error
    except Exception as error:  # each format's library has its own, and lets others through
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path} is truncated or damaged ({cause}). Copy it again.") from error
