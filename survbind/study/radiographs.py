"""MRANet's reports and regions, as tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from survbind.data import ChestXrayDataModule
from survbind.io.radiographs import radiograph_shape
from survbind.metrics.chest import CORNERS, TRUE_CORNERS
from survbind.metrics.reports import constant_report
from survbind.models import MRANet
from survbind.radiology.regions import REGIONS, SECTIONS
from survbind.radiology.template import TEMPLATE

NOTICE = "Generated for research. Not for diagnosis."


def describe_studies(
    model: MRANet, data: ChestXrayDataModule, rows: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Columns for the predictions table, and a table with a row for each image and region."""
    studies = data.patients.take(rows)
    described = model.describe(studies)
    imaged = rows[described.imaged]
    names = data.cohort.table.raw(data.image)[imaged] if len(imaged) else np.empty(0, object)

    columns = pd.DataFrame({"image": names}, index=imaged)
    if described.sections is not None:
        columns[list(SECTIONS)] = described.sections
        columns["report"] = [" ".join(filter(None, row)) for row in described.sections]
        columns["notice"] = NOTICE
        if any(data.references[imaged]):
            columns["reference"] = data.references[imaged]
            trained_on = data.references[data.current.train] if hasattr(data, "current") else []
            if any(trained_on):
                columns["constant_report"] = constant_report(list(filter(None, trained_on)))

    pixels = _pixels(data.patients.images[imaged])
    owner = np.repeat(np.arange(len(imaged)), len(REGIONS))
    regions = pd.DataFrame(
        {"patient_id": data.cohort.ids[imaged][owner], "image": names[owner]}, index=imaged[owner]
    )
    regions["region"] = list(REGIONS) * len(imaged)
    regions[CORNERS] = (described.boxes * pixels).reshape(-1, 4).round(2)
    regions["source"] = described.sources.ravel()
    if described.regional_risk is not None:
        regions["regional_risk"] = described.regional_risk.ravel()
    # A box that was taken from the table is no prediction, and must not be scored as one.
    true = (data.patients.boxes[imaged] * pixels).reshape(-1, 4).round(2)
    if np.isfinite(true).any() and not (described.sources == "table").any():
        regions[TRUE_CORNERS] = true
    return columns.reindex(rows).fillna(""), regions


def with_template_boxes(regions: pd.DataFrame, data: ChestXrayDataModule) -> pd.DataFrame | None:
    """The control for a detector: the same regions, at one fixed place in every image."""
    if TRUE_CORNERS[0] not in regions:
        return None
    path_of = dict(zip(data.cohort.table.raw(data.image), data.patients.images, strict=True))
    images = [path_of[name] for name in regions["image"].iloc[:: len(REGIONS)]]
    boxes = (TEMPLATE * _pixels(images)).reshape(-1, 4).round(2)
    return regions.assign(**dict(zip(CORNERS, boxes.T, strict=True)))


def _pixels(images: np.ndarray | list[Path]) -> np.ndarray:
    """What scales each image's boxes from shares of its size to its pixels."""
    return np.tile(np.reshape([radiograph_shape(image) for image in images], (-1, 1, 2)), 2)
