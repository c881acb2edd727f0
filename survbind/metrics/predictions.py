"""The predictions table, from survbind or any other tool."""

import re

import numpy as np
import pandas as pd

from survbind.errors import InputError
from survbind.io.outcomes import read_outcomes
from survbind.io.tables import Table, column_key, unescape

_SURVIVAL = re.compile(r"survival_(\d+(?:\.\d+)?)")


def horizon_label(horizon: float) -> str:
    return np.format_float_positional(horizon, trim="-")


def survival_columns(names: pd.Index | list[str]) -> dict[float, str]:
    """The `survival_<horizon>` columns, by rising horizon."""
    matches = {name: _SURVIVAL.fullmatch(column_key(name)) for name in names}
    found = {float(match[1]): name for name, match in matches.items() if match}
    return {horizon: found[horizon] for horizon in sorted(found) if horizon > 0}


def survival_predictions(table: Table) -> pd.DataFrame:
    """The rows that have an outcome, checked. Only `time`, `event` and `risk` are required."""
    time, event = read_outcomes(table, "time", "event")
    if np.isnan(time).all():
        raise InputError(
            f"{table.path} has no outcomes to score against. Fill in 'time' and 'event'."
        )
    known = ~np.isnan(time)
    table = table.take(np.flatnonzero(known))
    frame = pd.DataFrame({"time": time[known], "event": event[known], "risk": _full(table, "risk")})

    for horizon, column in survival_columns(table.header).items():
        survival = frame[f"survival_{horizon_label(horizon)}"] = _full(table, column)
        if (outside := (survival < 0) | (survival > 1 + 1e-6)).any():
            table.refuse(outside, column, "is not a probability", "Give values from 0 to 1.")
    if "fold" in table and (labelled := table.labels("fold") != "").any():
        if not labelled.all():
            table.refuse(~labelled, "fold", "names no fold", "Fill it in, or remove the row.")
        frame["fold"] = table.labels("fold")
    if "patient_id" in table:
        frame["patient_id"] = [unescape(cell) for cell in table.raw("patient_id")]
        # Repeated cross-validation puts a patient in several folds, but never twice in one.
        repeated = frame.duplicated(frame.columns.intersection(["patient_id", "fold"])).to_numpy()
        if repeated.any():
            table.refuse(repeated, "patient_id", "is a duplicate", "Give each patient one row.")
    if "risk_group" in table:
        frame["risk_group"] = _one_of(table, "risk_group", ["low", "high"])
    if "scored" in table:
        frame["scored"] = np.isin(
            _one_of(table, "scored", ["0", "1", "false", "true"]), ["1", "true"]
        )
    return frame


def _full(table: Table, column: str) -> np.ndarray:
    values = table.numbers(column)
    if (gaps := np.isnan(values)).any():
        table.refuse(gaps, column, "needs a number", "Fill it in, or remove the row.")
    return values


def _one_of(table: Table, column: str, allowed: list[str]) -> np.ndarray:
    labels = table.labels(column)
    if (other := ~np.isin(labels, allowed)).any():
        problem = f"is not one of {', '.join(allowed)}"
        table.refuse(other, column, problem, "Correct it, or remove the column.")
    return labels
