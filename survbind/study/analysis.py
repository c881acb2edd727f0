"""`analysis.json`: the aggregates that the page shows beyond the metrics. None names a patient."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.metrics import observed
from survbind.metrics.chest import score_regions
from survbind.metrics.folds import Folds
from survbind.metrics.observed import FEWEST_SHOWN
from survbind.metrics.over_time import scores_over_time
from survbind.metrics.predictions import horizon_label, survival_columns
from survbind.metrics.scoring import scored_rows
from survbind.metrics.subgroups import FEWEST_EVENTS, score_subgroups
from survbind.study.forecasts import Forecasts
from survbind.study.radiographs import with_template_boxes
from survbind.study.withholding import score_withheld

_CURVE_STEPS = 200
_MOST_PATTERNS = 10


def analyse(data: TableDataModule, forecasts: Forecasts | None, scored: bool) -> dict[str, Any]:
    """Forecasts that are not `scored` are only summarised."""
    analysis: dict[str, Any] = {"patterns": _patterns(data), "rows_predicted": 0}
    if forecasts is None:
        return analysis
    analysis["rows_predicted"] = len(forecasts.model)
    if "risk" in forecasts.model:
        if not scored:
            return analysis | _summarise_predictions(forecasts.model)
        if len(rows := scored_rows(forecasts.model)) >= FEWEST_SHOWN:
            analysis |= _survival(data, forecasts, rows)
    if scored and isinstance(data, ChestXrayDataModule) and forecasts.regions is not None:
        analysis["template_boxes"] = score_regions(with_template_boxes(forecasts.regions, data))
    return analysis


def _survival(data: TableDataModule, forecasts: Forecasts, rows: pd.DataFrame) -> dict[str, Any]:
    curves = observed.risk_group_curves(rows, _CURVE_STEPS)
    ticks = _round_times(max((curve["time"][-1] for curve in curves.values()), default=0))
    at_risk = observed.numbers_at_risk(rows, ticks)
    folds = Folds(rows)
    # Taken from the total, the others' events would give the outcomes of a tiny fold.
    hides_events = folds.patients.min() < FEWEST_SHOWN
    return {
        "median_follow_up": observed.median_follow_up(rows),
        "folds": {
            fold: {"patients": int(patients), "events": None if hides_events else int(events)}
            for (fold, patients), events in zip(folds.patients.items(), folds.events, strict=True)
            if patients >= FEWEST_SHOWN
        },
        "small_folds": folds.too_small,
        "risk_groups": curves,
        "at_risk": {"time": ticks.tolist()} | {group: at_risk[group] for group in curves},
        "calibration": observed.calibration_bins(rows),
        "over_time": _over_time(rows, forecasts.curves),
        "withheld": score_withheld(rows, forecasts.withheld),
        "subgroups": {
            column: score_subgroups(rows, _values_of(data, column, rows["patient_id"]))
            for column in dict.fromkeys(filter(None, [*data.subgroups, data.group]))
        },
    }


def _patterns(data: TableDataModule) -> list[dict[str, Any]]:
    """The commonest sets of modalities that rows have."""
    names = np.array(list(data.patients.available))
    counts = Counter(map(tuple, data.patients.presence.tolist()))
    ranked = sorted(counts.items(), key=lambda item: (item[1], item[0]), reverse=True)
    return [
        {"has": names[list(pattern)].tolist(), "rows": count}
        for pattern, count in ranked[:_MOST_PATTERNS]
        if count >= FEWEST_SHOWN
    ]


def _over_time(rows: pd.DataFrame, curves: dict[str, pd.DataFrame]) -> dict[str, Any]:
    if not curves or rows["event"].sum() < FEWEST_EVENTS:
        return {}
    folds = Folds(rows)
    grid, by_fold = curves["model"].columns.to_numpy(float), folds.large.groupby("fold")["time"]
    end = max(folds.horizon, by_fold.quantile(0.9).min())
    usable = (grid <= end) & (grid < by_fold.max().min())
    if usable.sum() < 2:
        return {}
    scores = {
        name: scores_over_time(rows, own.loc[rows.index].to_numpy()[:, usable], grid[usable])
        for name, own in curves.items()
    }
    return {"time": grid[usable].tolist(), "scores": scores}


def _values_of(data: TableDataModule, column: str, ids: pd.Series) -> np.ndarray:
    """Each patient's value in their row with an outcome, under its commonest spelling."""
    table, known = data.cohort.table, ~np.isnan(data.patients.time)
    labels, spellings = table.labels(column), table.text(column)
    rising = reversed(Counter(zip(labels, spellings, strict=True)).most_common())
    spelling = {label: text for (label, text), _ in rising}
    label_of = dict(zip(data.cohort.ids[known], labels[known], strict=True))
    return np.array([spelling[label_of[id_]] for id_ in ids], dtype=object)


def _summarise_predictions(predictions: pd.DataFrame) -> dict[str, Any]:
    if len(predictions) < 4 * FEWEST_SHOWN:
        return {}
    quartiles = {
        horizon_label(horizon): predictions[column].quantile([0.25, 0.5, 0.75]).round(2).tolist()
        for horizon, column in survival_columns(predictions.columns).items()
    }
    high = int((predictions["risk_group"] == "high").sum())
    return {"predicted": {"high_risk": high, "survival": quartiles}}


def _round_times(end: float) -> np.ndarray:
    """Zero and up to eight round times."""
    if end <= 0:
        return np.zeros(1)
    steps = 10 ** np.floor(np.log10(end / 8)) * np.array([1, 2, 2.5, 5, 10])
    step = steps[end / steps <= 8.001][0]
    return (step * np.arange(int(end / step + 1e-9) + 1)).round(12)
