"""Tables of predictions, from a model and from the plain baselines beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.metrics.predictions import horizon_label
from survbind.models import MRANet
from survbind.models.prediction import Prediction
from survbind.study.radiographs import describe_studies
from survbind.study.trained import TrainedFold


@dataclass(frozen=True)
class Forecasts:
    """The model's table, each baseline's with the same rows, and any regions of their images."""

    model: pd.DataFrame
    baselines: dict[str, pd.DataFrame]
    regions: pd.DataFrame | None = None

    @classmethod
    def of(
        cls, folds: Sequence[TrainedFold], data: TableDataModule, rows: np.ndarray, label: str
    ) -> "Forecasts":
        """Predict the given rows with the ensemble of `folds`. Text and boxes are the first's."""
        patients, first = data.patients.take(rows), folds[0].model
        ensemble = [fold.model.predict(patients) for fold in folds if fold.model.layout]
        table, regions = table_of(ensemble, data, rows, label), None
        if isinstance(first, MRANet) and isinstance(data, ChestXrayDataModule):
            columns, regions = describe_studies(first, data, rows)
            table = table.join(columns)

        baselines = {}
        if names := [n for n in folds[0].baselines if all(n in fold.baselines for fold in folds)]:
            pooled = first.for_baselines(patients)
            for name in names:
                ensemble = [fold.baselines[name].predict(pooled) for fold in folds]
                baselines[name] = table_of(ensemble, data, rows, label)
        return cls(table, baselines, regions)

    @classmethod
    def join(cls, parts: Sequence["Forecasts"]) -> "Forecasts":
        """All the rows, in the order of the cohort table."""

        def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
            return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

        shared = [name for name in parts[0].baselines if all(name in p.baselines for p in parts)]
        baselines = {name: joined([part.baselines[name] for part in parts]) for name in shared}
        regions = [part.regions for part in parts if part.regions is not None and len(part.regions)]
        return cls(
            joined([part.model for part in parts]), baselines, joined(regions) if regions else None
        )


def table_of(
    ensemble: Sequence[Prediction], data: TableDataModule, rows: np.ndarray, label: str
) -> pd.DataFrame:
    time, event = data.patients.time[rows], data.patients.event[rows]
    table = pd.DataFrame({"patient_id": data.cohort.ids[rows], "fold": label, "time": time}, rows)
    table["event"] = pd.array(np.where(np.isnan(time), np.nan, event), dtype="Int64")
    if not ensemble:
        return table

    table["risk"] = np.mean([member.risk for member in ensemble], axis=0)
    survival = np.mean([member.curves.survival(np.array(data.horizons)) for member in ensemble], 0)
    for horizon, chance in zip(data.horizons, survival.T, strict=True):
        table[f"survival_{horizon_label(horizon)}"] = chance
    if ensemble[0].attention:
        for name in data.patients.inputs:
            shares = [member.attention.get(name, np.zeros(len(rows))) for member in ensemble]
            table[f"attention_{name}"] = np.mean(shares, axis=0)
    median = np.mean([member.median_risk for member in ensemble])
    table["risk_group"] = np.where(table["risk"] > median, "high", "low")
    if data.scored is not None:
        table["scored"] = data.scored[rows].astype(int)
    return table
