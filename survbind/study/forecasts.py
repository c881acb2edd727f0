"""Tables of predictions, from a model and from the plain baselines beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survbind.data import CohortDataModule
from survbind.metrics.predictions import horizon_label
from survbind.models.prediction import Prediction
from survbind.study.trained import TrainedFold


@dataclass(frozen=True)
class Forecasts:
    """The model's table, and each baseline's, with the same rows."""

    model: pd.DataFrame
    baselines: dict[str, pd.DataFrame]

    @classmethod
    def of(
        cls, folds: Sequence[TrainedFold], data: CohortDataModule, rows: np.ndarray, label: str
    ) -> "Forecasts":
        """Predict the given rows of the cohort with the ensemble of `folds`."""
        patients = data.patients.take(rows)
        baselines = {
            name: table_of([f.baselines[name].predict(patients) for f in folds], data, rows, label)
            for name in folds[0].baselines
            if all(name in fold.baselines for fold in folds)
        }
        model = table_of([fold.model.predict(patients) for fold in folds], data, rows, label)
        return cls(model, baselines)

    @classmethod
    def join(cls, parts: Sequence["Forecasts"]) -> "Forecasts":
        """All the rows, in the order of the cohort table."""

        def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
            return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

        shared = [name for name in parts[0].baselines if all(name in p.baselines for p in parts)]
        baselines = {name: joined([part.baselines[name] for part in parts]) for name in shared}
        return cls(joined([part.model for part in parts]), baselines)


def table_of(
    ensemble: Sequence[Prediction], data: CohortDataModule, rows: np.ndarray, label: str
) -> pd.DataFrame:
    time, event = data.patients.time[rows], data.patients.event[rows]
    risk = np.mean([member.risk for member in ensemble], axis=0)
    survival = np.mean([member.curves.survival(np.array(data.horizons)) for member in ensemble], 0)
    columns = {
        "patient_id": data.cohort.ids[rows],
        "fold": label,
        "time": time,
        "event": pd.array(np.where(np.isnan(time), np.nan, event), dtype="Int64"),
        "risk": risk,
    }
    for horizon, chance in zip(data.horizons, survival.T, strict=True):
        columns[f"survival_{horizon_label(horizon)}"] = chance
    if ensemble[0].attention:
        for name in data.patients.inputs:
            shares = [member.attention.get(name, np.zeros(len(rows))) for member in ensemble]
            columns[f"attention_{name}"] = np.mean(shares, axis=0)
    median = np.mean([member.median_risk for member in ensemble])
    columns["risk_group"] = np.where(risk > median, "high", "low")
    if data.score_with:
        columns["scored"] = data.scored[rows].astype(int)
    return pd.DataFrame(columns, index=rows)
