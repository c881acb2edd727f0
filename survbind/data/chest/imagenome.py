"""Chest ImaGenome's scene graphs and splits, beside a copy of MIMIC-CXR-JPG."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from survbind.errors import InputError
from survbind.io.radiographs import radiograph_shape
from survbind.io.tables import read_table
from survbind.radiology.regions import REGIONS

_CORNERS = ("x1", "y1", "x2", "y2")
_FRAME = 224  # plain coordinates refer to the image shrunk to fit this square, and centred in it
_SPLITS = {"train": "train", "valid": "val", "test": "test"}
_IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".dcm")


def read_scene_graphs(folder: Path, images: Sequence[Path | None]) -> np.ndarray:
    """The boxes of the scene graph named after each image, with NaN where there is none."""
    folder = _subfolder(folder, "scene_graph")
    boxes = np.full((len(images), len(REGIONS), 4), np.nan, dtype=np.float32)
    graphs = {
        row: (folder / f"{image.stem}_SceneGraph.json", image)
        for row, image in enumerate(images)
        if image is not None
    }
    found = {row: pair for row, pair in graphs.items() if pair[0].is_file()}
    if graphs and not found:
        raise InputError(
            f"{folder} has a scene graph for none of the images: the first would be "
            f"{next(iter(graphs.values()))[0].name}. Give Chest ImaGenome's unzipped scene_graph "
            "folder, and keep each image's DICOM id as its file name."
        )
    for row, (graph, image) in found.items():
        boxes[row] = _boxes(graph, image)
    return boxes


def imagenome_table(imagenome: Path, mimic: Path) -> pd.DataFrame:
    """The `patient_id`, `image`, `report` and `split` of each frontal image found under `mimic`.

    Images that Chest ImaGenome sets aside for its gold standard are left out, and so are those
    that were not downloaded.
    """
    splits, mimic = _subfolder(imagenome, "splits"), mimic.resolve()
    avoided = set(read_table(splits / "images_to_avoid.csv", "dicom_id").raw("dicom_id"))
    files = mimic if mimic.name == "files" else mimic / "files"
    rows = []
    for name, split in _SPLITS.items():
        table = read_table(splits / f"{name}.csv", "dicom_id")
        columns = map(table.raw, ("subject_id", "study_id", "dicom_id", "ViewPosition"))
        for subject, study, dicom, view in zip(*columns, strict=True):
            if dicom in avoided or view.upper() not in ("PA", "AP"):
                continue
            folder = files / f"p{subject[:2]}" / f"p{subject}" / f"s{study}"
            candidates = (folder / f"{dicom}{suffix}" for suffix in _IMAGE_SUFFIXES)
            if image := next(filter(Path.is_file, candidates), None):
                report = folder.with_suffix(".txt")
                rows.append((subject, str(image), str(report) if report.is_file() else "", split))
    if not rows:
        raise InputError(
            f"{mimic} has none of the frontal images that {splits} lists. Give the folder that "
            "holds files/pXX/p<subject>/s<study>/<dicom_id>.jpg."
        )
    return pd.DataFrame(rows, columns=["patient_id", "image", "report", "split"])


def _subfolder(folder: Path, name: str) -> Path:
    """The folder `name`, whether the user gave it, the silver data set, or the whole download."""
    candidates = (folder / name, folder / "silver_dataset" / name)
    return next(filter(Path.is_dir, candidates), folder)


def _boxes(graph: Path, image: Path) -> np.ndarray:
    original, framed = np.full((2, len(REGIONS), 4), np.nan)
    try:
        for entry in json.loads(graph.read_bytes())["objects"]:
            if entry["bbox_name"] in REGIONS:
                region = REGIONS.index(entry["bbox_name"])
                original[region] = [entry[f"original_{corner}"] for corner in _CORNERS]
                framed[region] = [entry[corner] for corner in _CORNERS]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{graph} is not a whole scene graph ({type(error).__name__}: {error}). "
            "Unzip it again from Chest ImaGenome."
        ) from error
    usable = (original[:, 2:] > original[:, :2]).all(1) & (framed[:, 2:] > framed[:, :2]).all(1)
    if not usable.any():
        return np.full_like(original, np.nan)
    size = _original_size(original[usable], framed[usable], np.array(radiograph_shape(image)))
    boxes = (original / np.tile(size, 2)).clip(0, 1)
    boxes[~(boxes[:, 2:] > boxes[:, :2]).all(axis=1)] = np.nan
    return boxes


def _original_size(original: np.ndarray, framed: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The width and height that the original coordinates refer to, for an image now `shape`.

    Along each axis, framed = original / scale + padding, and the longer side fills the frame.
    """
    original, framed = original.reshape(-1, 2), framed.reshape(-1, 2)
    spans, framed_spans = original[:, None] - original, framed[:, None] - framed
    # Coordinates are rounded, which matters least in long spans. Medians pass over clipped ones.
    long = framed_spans >= framed_spans.max() / 2
    scale = np.median(spans[long] / framed_spans[long])
    extent = _FRAME - 2 * np.median(framed - original / scale, axis=0)
    # The padding is rounded too, so the file's own proportions are better, unless it was stretched.
    proportional = _FRAME * shape / shape.max()
    size = scale * (proportional if np.abs(proportional - extent).max() <= 3 else extent)
    return shape if np.allclose(size, shape, rtol=0.01) else size
