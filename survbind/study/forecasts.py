"""Tables of predictions, from a model and from the plain baselines beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.metrics.predictions import horizon_label
from survbind.models import MRANet
from survbind.models.prediction import Prediction
from survbind.study.radiographs import describe_studies
from survbind.study.trained import TrainedFold
from survbind.study.withholding import withheld_risks

_GRID_TIMES = 50


@dataclass(frozen=True)
class Forecasts:
    """The model's table, and others with the same rows.

    Args:
        regions: A row for each image and region.
        curves: Survival at many times (columns), by the `model` and by each baseline.
        withheld: The model's risks without each modality.
    """

    model: pd.DataFrame
    baselines: dict[str, pd.DataFrame]
    regions: pd.DataFrame | None = None
    curves: dict[str, pd.DataFrame] = field(default_factory=dict)
    withheld: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        folds: Sequence[TrainedFold],
        data: TableDataModule,
        rows: np.ndarray,
        label: str,
        extras: bool = True,
    ) -> "Forecasts":
        """Predict the given rows with the ensemble of `folds`. Text and boxes are the first's.

        The `extras` are `baselines`, `curves` and `withheld`, which only a scored run needs.
        """
        patients, first = data.patients.take(rows), folds[0].model
        models = [fold.model for fold in folds if fold.model.layout]
        ours = [model.predict(patients) for model in models]
        table, regions = table_of(ours, data, rows, label), None
        if isinstance(first, MRANet) and isinstance(data, ChestXrayDataModule):
            columns, regions = describe_studies(first, data, rows)
            table = table.join(columns)

        theirs = {}
        names = [n for n in folds[0].baselines if all(n in fold.baselines for fold in folds)]
        if names and extras:
            pooled = first.for_baselines(patients)
            theirs = {n: [fold.baselines[n].predict(pooled) for fold in folds] for n in names}
        baselines = {name: table_of(own, data, rows, label) for name, own in theirs.items()}
        if not (extras and models) or np.isnan(data.patients.time).all():
            return cls(table, baselines, regions)

        times = _time_grid(data)
        curves = {
            name: pd.DataFrame(_mean_survival(ensemble, times), rows, times)
            for name, ensemble in {"model": ours, **theirs}.items()
        }
        withheld = withheld_risks(models, patients, table["risk"].to_numpy())
        return cls(table, baselines, regions, curves, withheld)

    @classmethod
    def join(cls, parts: Sequence["Forecasts"]) -> "Forecasts":
        """All the rows, in the order of the cohort table."""

        def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
            return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

        def shared(named: list[dict[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
            names = [name for name in named[0] if all(name in own for own in named)]
            return {name: joined([own[name] for own in named]) for name in names}

        regions = [part.regions for part in parts if part.regions is not None and len(part.regions)]
        return cls(
            joined([part.model for part in parts]),
            shared([part.baselines for part in parts]),
            joined(regions) if regions else None,
            shared([part.curves for part in parts]),
            shared([part.withheld for part in parts]),
        )


def table_of(
    ensemble: Sequence[Prediction], data: TableDataModule, rows: np.ndarray, label: str
) -> pd.DataFrame:
    time, event = data.patients.time[rows], data.patients.event[rows]
    table = pd.DataFrame({"patient_id": data.cohort.ids[rows], "fold": label, "time": time}, rows)
    outcomes = {"event": event} | (
        {} if data.competing is None else {"competing": data.competing[rows]}
    )
    for name, happened in outcomes.items():
        table[name] = pd.array(np.where(np.isnan(time), np.nan, happened), dtype="Int64")
    if not ensemble:
        return table

    table["risk"] = np.mean([member.risk for member in ensemble], axis=0)
    survival = _mean_survival(ensemble, np.array(data.horizons))
    for horizon, chance in zip(data.horizons, survival.T, strict=True):
        table[f"survival_{horizon_label(horizon)}"] = chance
    if ensemble[0].attention:
        for name in data.patients.inputs:
            shares = [member.attention.get(name, np.zeros(len(rows))) for member in ensemble]
            table[f"attention_{name}"] = np.mean(shares, axis=0)
    median = np.mean([member.median_risk for member in ensemble])
    # Patients can lie exactly at the median, and a rounding error must not move them.
    table["risk_group"] = np.where(table["risk"] > median + 1e-9 * abs(median), "high", "low")
    if data.scored is not None:
        table["scored"] = data.scored[rows].astype(int)
    return table


def _mean_survival(ensemble: Sequence[Prediction], times: np.ndarray) -> np.ndarray:
    return np.mean([member.curves.survival(times) for member in ensemble], axis=0)


def _time_grid(data: TableDataModule) -> np.ndarray:
    """Even steps over most of the follow-up, and the horizons. It is the same for every fold."""
    time = data.patients.time
    reached = [horizon for horizon in data.horizons if horizon < np.nanmax(time)]
    end = float(f"{max([np.nanquantile(time, 0.9), *reached]):.2g}")
    return np.union1d(np.linspace(0, end, _GRID_TIMES + 1)[1:], reached)
