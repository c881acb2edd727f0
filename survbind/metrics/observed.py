"""What happened to groups of patients, beside what was predicted for them.

All take `scored_rows`, pooled over folds: risk groups and probabilities mean the same in each.
"""

from typing import Any

import numpy as np
import pandas as pd

from survbind.metrics.predictions import horizon_label, survival_columns
from survbind.survival.kaplan_meier import Sample, log_log_interval

FEWEST_SHOWN = 5
"""Fewer patients than this are never described, since their outcomes could be read off."""

_FEWEST_IN_CURVE = 10
_PATIENTS_IN_BIN = 60


def risk_group_curves(rows: pd.DataFrame, steps: int) -> dict[str, dict[str, Any]]:
    """Each risk group's survival or, with a `competing` column, its cumulative incidence.

    Curves are read on an even grid, since their exact steps are patients' outcomes.
    """
    groups = rows.groupby("risk_group")
    # One curve and the totals would give away the outcomes of a small group that was not drawn.
    if groups.size().min() < _FEWEST_IN_CURVE:
        return {}
    curves = {}
    for group, own in groups:
        end = float(f"{np.sort(own['time'])[-FEWEST_SHOWN]:.2g}")
        times = np.linspace(0, end, steps + 1)
        if "competing" in own:
            chance, variance = _incidence(own, own["competing"].to_numpy(bool), times)
        else:
            chance, variance = _survival(own, times)
        low, high = log_log_interval(chance, variance)
        columns = {"time": times, "value": chance, "low": low, "high": high}
        curves[str(group)] = {"patients": len(own), "events": int(own["event"].sum())} | {
            name: values.tolist() for name, values in columns.items()
        }
    return curves


def numbers_at_risk(rows: pd.DataFrame, times: np.ndarray) -> dict[str, list[int]]:
    return {
        str(group): (own["time"].to_numpy()[:, None] >= times).sum(axis=0).tolist()
        for group, own in rows.groupby("risk_group")
    }


def calibration_bins(rows: pd.DataFrame) -> dict[str, list[dict[str, float]]]:
    """At each horizon, the predicted and Kaplan-Meier chance of an event, by quantile of the first.

    A competing event censors here, as it did in training, so both sides are cause-specific.
    """
    count = min(int(np.clip(len(rows) // _PATIENTS_IN_BIN, 3, 10)), len(rows) // _FEWEST_IN_CURVE)
    bins = {}
    for horizon, column in survival_columns(rows.columns).items():
        predicted = 1 - rows[column].to_numpy()
        cuts = np.quantile(predicted, np.linspace(0, 1, count + 1)[1:-1])
        groups = rows.assign(predicted=predicted).groupby(np.searchsorted(cuts, predicted))
        points = [_bin(own, horizon) for _, own in groups if len(own) >= _FEWEST_IN_CURVE]
        if (rows["time"] >= horizon).any() and len(known := list(filter(None, points))) > 1:
            bins[horizon_label(horizon)] = known
    return bins


def median_follow_up(rows: pd.DataFrame) -> float | None:
    """By the reverse Kaplan-Meier method, to two digits. None if it is not reached."""
    ended = rows["event"] | rows["competing"].astype(bool) if "competing" in rows else rows["event"]
    sample = Sample(rows["time"].to_numpy(), ended.to_numpy())
    beyond = sample.times[sample.uncensored(sample.times)[:, 0] <= 0.5]
    return float(f"{beyond[0]:.2g}") if len(beyond) else None


def _bin(rows: pd.DataFrame, horizon: float) -> dict[str, float] | None:
    """None if follow-up ends before the horizon with some patients' fate unknown."""
    survival, variance = _survival(rows, np.array([horizon]))
    if rows["time"].max() < horizon and survival[0] > 1e-9:
        return None
    low, high = log_log_interval(survival, variance)
    return {
        "patients": len(rows),
        "predicted": float(rows["predicted"].mean()),
        "value": 1 - survival.item(),
        "low": 1 - high.item(),
        "high": 1 - low.item(),
    }


def _survival(rows: pd.DataFrame, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chance, variance = _incidence(rows, np.zeros(len(rows), dtype=bool), times)
    return 1 - chance, variance


def _incidence(
    rows: pd.DataFrame, competing: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sample = Sample(rows["time"].to_numpy(), rows["event"].to_numpy())
    chance, variance = sample.incidence(competing, times)
    return chance[:, 0], variance[:, 0]
