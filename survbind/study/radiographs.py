"""MRANet's reports and regions, as tables."""

import numpy as np
import pandas as pd

from survbind.data import ChestXrayDataModule
from survbind.io.radiographs import radiograph_shape
from survbind.metrics.chest import CORNERS, TRUE_CORNERS
from survbind.metrics.reports import constant_report
from survbind.models import MRANet
from survbind.radiology.regions import REGIONS, SECTIONS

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

    shapes = [radiograph_shape(image) for image in data.patients.images[imaged]]
    pixels = np.tile(np.reshape(shapes, (-1, 1, 2)), 2)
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
