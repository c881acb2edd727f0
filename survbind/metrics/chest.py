"""The report and box metrics of a predictions table, beside their controls."""

import numpy as np
import pandas as pd

from survbind.metrics.boxes import score_boxes
from survbind.metrics.findings import Labeller
from survbind.metrics.reports import constant_report, score_reports
from survbind.metrics.scoring import RESAMPLES, Metrics
from survbind.radiology.regions import REGIONS

CORNERS = ["x1", "y1", "x2", "y2"]
TRUE_CORNERS = [f"true_{corner}" for corner in CORNERS]


def score_generated(
    predictions: pd.DataFrame, labeller: Labeller | None = None, resamples: int = RESAMPLES
) -> Metrics:
    """The `report` column against `reference`, and the same for two reports that ignore the image.

    The constant report is the `constant_report` column's, or else the best of the references.
    """
    if not {"report", "reference"} <= set(predictions):
        return {}
    rows = predictions[predictions["reference"].fillna("") != ""]
    if rows.empty:
        return {}
    references, reports = rows["reference"].tolist(), rows["report"].fillna("").tolist()
    patients = rows["patient_id"].tolist() if "patient_id" in rows else None
    constant = rows["constant_report"].tolist() if "constant_report" in rows else None
    # A report depends on its image alone, so passing reports on is the same as shuffling images.
    order = np.random.default_rng(0).permutation(len(rows))
    shuffled = [reports[row] for row in np.roll(order, 1)[np.argsort(order)]]
    controls = {
        "constant": constant or [constant_report(references)] * len(rows),
        "shuffled": shuffled,
    }
    return score_reports(reports, references, patients, labeller, resamples, controls=controls)


def score_regions(regions: pd.DataFrame | None, resamples: int = RESAMPLES) -> Metrics:
    """IoU, from a table with a row for each image and region."""
    if regions is None or TRUE_CORNERS[0] not in regions:
        return {}
    rows = regions.dropna(subset=TRUE_CORNERS)
    if rows.empty:
        return {}
    _, first, image = np.unique(rows["image"], return_index=True, return_inverse=True)
    boxes = np.full((2, len(first), len(REGIONS), 4), np.nan)
    region = rows["region"].map(REGIONS.index).to_numpy()
    boxes[:, image, region] = rows[CORNERS].to_numpy(), rows[TRUE_CORNERS].to_numpy()
    patients = rows["patient_id"].iloc[first].tolist() if "patient_id" in rows else None
    return score_boxes(boxes[0], boxes[1], patients, resamples)
