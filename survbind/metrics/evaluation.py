"""Scoring a file of predictions: risks, reports or boxes, whichever it holds."""

from pathlib import Path

import numpy as np
import pandas as pd

from survbind.errors import InputError
from survbind.io.tables import Table, read_table, table_from, unescape
from survbind.metrics.chest import CORNERS, TRUE_CORNERS, score_generated, score_regions
from survbind.metrics.findings import Labeller
from survbind.metrics.predictions import survival_predictions
from survbind.metrics.scoring import Metrics, score
from survbind.radiology.regions import REGIONS


def evaluate_table(
    source: str | Path | pd.DataFrame, resamples: int, labeller: Labeller | None
) -> Metrics:
    if isinstance(source, pd.DataFrame):
        table = table_from(source)
    else:
        table = read_table(Path(source).expanduser(), "risk", "reference", TRUE_CORNERS[0])
    if labeller and "reference" not in table:
        raise InputError(f"CheXbert labels reports, and {table.path} has no column 'reference'.")
    if TRUE_CORNERS[0] in table:
        metrics = score_regions(_regions(table), resamples)
    elif "reference" in table:
        texts = _texts(table, ["report", "reference"], ["patient_id", "constant_report"])
        metrics = score_generated(texts, labeller, resamples)
        if "risk" in table and "time" in table and (table.text("time") != "").any():
            metrics = score(survival_predictions(table), resamples) | metrics
    else:
        metrics = score(survival_predictions(table), resamples)
    if not metrics:
        raise InputError(f"{table.path} has no reference report or true box to score against.")
    return metrics


def _texts(table: Table, required: list[str], optional: list[str]) -> pd.DataFrame:
    columns = required + [column for column in optional if column in table]
    return pd.DataFrame({column: list(map(unescape, table.raw(column))) for column in columns})


def _regions(table: Table) -> pd.DataFrame:
    regions = _texts(table, ["image"], ["patient_id"]).assign(region=table.labels("region"))
    if (unknown := ~np.isin(regions["region"], REGIONS)).any():
        table.refuse(unknown, "region", "is not one of the 29 regions", "Correct its name.")
    if (repeated := regions.duplicated(["image", "region"]).to_numpy()).any():
        table.refuse(repeated, "region", "is given twice for its image", "Keep one of the rows.")
    return regions.assign(**{column: table.numbers(column) for column in CORNERS + TRUE_CORNERS})
