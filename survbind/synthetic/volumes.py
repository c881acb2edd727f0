"""Small simulated CT scans, and writers of the formats in which real ones come."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from survbind.io.scan import LPS_TO_RAS

_SHAPE, _VOXEL_MM = (64, 56, 6), (2.5, 2.5, 3.0)
_AIR, _FAT, _ORGAN, _BONE = -1000, -90, 50, 700
_INTERCEPT = -1024


def draw_scan(random: np.random.Generator, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Hounsfield units and their RAS affine. The tumour grows, and enhances, with `level`."""
    affine = np.diag([*_VOXEL_MM, 1.0])
    affine[:3, 3] = -(np.array(_SHAPE) - 1) / 2 * _VOXEL_MM
    millimetres = np.moveaxis(np.indices(_SHAPE), 0, -1) * _VOXEL_MM + affine[:3, 3]

    def within(centre: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        return np.linalg.norm((millimetres - centre) / radii, axis=-1) < 1

    wide, deep = random.uniform(68, 76), random.uniform(56, 64)
    radius = float(np.clip(20 + 6 * level, 4, 38))
    voxels = np.full(_SHAPE, _AIR, dtype=float)
    voxels[within((0, 0, 0), (wide, deep, np.inf))] = _FAT
    voxels[within((0, 0, 0), (wide - 8, deep - 8, np.inf))] = _ORGAN
    voxels[within((0, 20 - deep, 0), (9, 9, np.inf))] = _BONE
    centre = (random.uniform(8, 20), random.uniform(4, 12), 0)
    voxels[within(centre, (radius,) * 3)] = np.clip(150 + 30 * level, 80, 240)
    return (voxels + random.normal(0, 8, _SHAPE)).round().clip(_INTERCEPT).astype(np.int16), affine


def write_volume(path: Path, voxels: np.ndarray, affine: np.ndarray) -> None:
    """NIfTI or NRRD by the suffix. With none, a folder of DICOM slices."""
    import nibabel
    import nrrd

    path.parent.mkdir(parents=True, exist_ok=True)
    lps = LPS_TO_RAS @ affine
    if path.suffix == ".nrrd":
        header = {
            "space": "left-posterior-superior",
            "space directions": lps[:3, :3].T,
            "space origin": lps[:3, 3],
        }
        nrrd.write(str(path), voxels, header)
    elif path.suffix:
        nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    else:
        _write_series(path, voxels, lps)


def _write_series(folder: Path, voxels: np.ndarray, lps: np.ndarray) -> None:
    folder.mkdir(exist_ok=True)
    sizes = np.linalg.norm(lps[:3, :2], axis=0)
    # Drawn from the content, so that the same cohort has the same bytes and so the same features.
    series = generate_uid(entropy_srcs=[voxels.tobytes().hex(), str(lps)])
    for depth in range(voxels.shape[2]):
        image = pydicom.Dataset()
        image.SOPClassUID, image.Modality = CTImageStorage, "CT"
        image.SeriesInstanceUID = series
        image.SOPInstanceUID = generate_uid(entropy_srcs=[series, str(depth)])
        image.ImagePositionPatient = (lps @ [0, 0, depth, 1])[:3].round(6).tolist()
        image.ImageOrientationPatient = (lps[:3, :2] / sizes).T.round(8).ravel().tolist()
        image.PixelSpacing = sizes[::-1].round(6).tolist()
        image.RescaleSlope, image.RescaleIntercept = 1, _INTERCEPT
        stored = (voxels[:, :, depth].T - _INTERCEPT).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.save_as(folder / f"IM{depth:04d}", enforce_file_format=True)
