"""The columns of images and of reports in a table of studies."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from survbind import problems
from survbind.cautions import caution
from survbind.data.cohort import Cohort
from survbind.data.modalities.base import listed_files
from survbind.data.modalities.text import read_documents
from survbind.errors import InputError
from survbind.io.dicom import is_dicom
from survbind.io.radiographs import pose_fault
from survbind.io.tables import Table
from survbind.radiology.sections import unsigned

# A radiograph's report has a few hundred.
MAX_REPORT_CHARACTERS = 50_000
_STRAY_SHARE = 0.01  # any archive has a few turned images, and more mean a faulty export
_IMAGE_SUFFIXES = (".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


def image_table(path: Path, id_column: str, image_column: str) -> Table | None:
    """A row for an image, or for each in a folder. None if `path` is neither."""
    if not (path.is_dir() or _is_image(path)):
        return None
    if not path.exists():
        raise InputError(f"The image {path} does not exist. Check the path.")
    listed = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    files = list(filter(_is_image, listed))
    if not files:
        raise InputError(
            f"{path} holds no DICOM, PNG, JPEG or TIFF file. Give their folder, or a table."
        )
    if others := sorted(set(listed) - set(files)):
        found = f"Left out, as no DICOM, PNG, JPEG or TIFF file: {len(others)}"
        caution(f"{found} in {path}, such as {others[0].name}.", f"{found}.")
    cells = np.array([[file.name, file.name] for file in files], dtype=object)
    source = path / "*" if path.is_dir() else path
    return Table(source, [id_column, image_column], cells, np.arange(1, len(files) + 1))


def _is_image(path: Path) -> bool:
    """Archives export DICOM with no suffix, beside an index."""
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        return True
    return path.is_file() and path.name.upper() != "DICOMDIR" and is_dicom(path)


def one_image_a_row(cohort: Cohort, column: str) -> Cohort:
    """Repeat a patient's row for each of the images that a name pattern gave them."""
    cohort.table.forbid(
        pd.Index(cohort.ids).duplicated(),
        cohort.id_column,
        "has several rows, and a name pattern cannot tell which image is whose",
        f"Name each row's image in a column '{column}'.",
    )
    images = [cell.split(";") for cell in cohort.table.raw(column)]
    studies = cohort.take(np.repeat(np.arange(len(cohort)), [len(own) for own in images]))
    studies.table.raw(column)[:] = [image for own in images for image in own]
    return studies


def checked_images(table: Table, column: str) -> np.ndarray:
    """Each row's image, read in full now so that a bad one cannot end a long run."""
    files = listed_files(table, column)
    several = np.array([len(listed) > 1 for listed in files])
    table.forbid(several, column, "names several images", "Give each its own row.")
    images = np.array([next(iter(listed), None) for listed in files], dtype=object)

    def faults(image: Path | None) -> tuple[str, str]:
        try:
            return "", pose_fault(image) if image else ""
        except InputError as error:
            return str(error), ""

    count, misposed = sum(map(bool, files)), []
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        for row, (damage, pose) in enumerate(pool.map(faults, images.copy())):
            if damage or pose:
                images[row] = None
            if damage:
                problems.report(f"{table.place(row, column)}: {damage}")
            elif pose:
                misposed.append(f"{table.place(row, column)}: {pose}")
    finally:
        pool.shutdown(cancel_futures=True)
    for found in misposed:
        if len(misposed) > _STRAY_SHARE * count:
            problems.report(found)
        else:
            effect = "Until then, it counts as missing."
            summary = f"Images that are inverted or turned, and count as missing: {len(misposed)}."
            caution(f"{found} {effect}", summary)
    return images


def texts(table: Table, columns: list[str | None]) -> list[list[str]]:
    """Each row's text in each column, which is empty where no column is named."""
    found = [[""] * len(columns) for _ in range(len(table))]
    for position, column in enumerate(columns):
        with problems.step():
            documents = read_documents(table, column, MAX_REPORT_CHARACTERS) if column else []
            for row, own in enumerate(documents):
                found[row][position] = unsigned("\n".join(own))
    return found
