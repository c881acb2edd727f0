"""The predictions table, from survbind or any other tool."""

import logging
import re

import numpy as np
import pandas as pd

from survbind.errors import InputError
from survbind.io.outcomes import read_outcomes
from survbind.io.tables import Table, column_key, unescape

log = logging.getLogger(__name__)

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
    _screen_columns(table, frame)
    if "fold" in table and (labelled := table.labels("fold") != "").any():
        if not labelled.all():
            table.refuse(~labelled, "fold", "names no fold", "Fill it in, or remove the row.")
        frame["fold"] = table.labels("fold")
        if 1 < frame["fold"].nunique() > len(frame) / 2:
            raise InputError(
                f"{table.path}: column 'fold' leaves patients alone in their folds, within which "
                "metrics are computed. Remove the column to score all the rows together."
            )
    if "patient_id" in table:
        frame["patient_id"] = [unescape(cell) for cell in table.raw("patient_id")]
        # Repeated cross-validation puts a patient in several folds, but never twice in one.
        repeated = frame.duplicated(frame.columns.intersection(["patient_id", "fold"])).to_numpy()
        if repeated.any():
            remedy = "Give each patient one row in a fold, and each model a file of its own."
            table.refuse(repeated, "patient_id", "is a duplicate", remedy)
    if "risk_group" in table:
        frame["risk_group"] = _one_of(table, "risk_group", ["low", "high"])
    if "scored" in table:
        frame["scored"] = np.isin(
            _one_of(table, "scored", ["0", "1", "false", "true"]), ["1", "true"]
        )
    return frame


def _screen_columns(table: Table, frame: pd.DataFrame) -> None:
    """Other tools write chances of an event, name horizons otherwise, and list training rows."""
    means = frame[list(survival_columns(frame.columns).values())].mean()
    if len(means) and means.iloc[-1] > means.iloc[0]:
        raise InputError(
            f"{table.path}: '{means.index[-1]}' is higher on average than '{means.index[0]}'. "
            "Give the chance of surviving, which is 1 minus that of an event."
        )
    for name in table.header:
        if re.match(r"surv.*\d", key := column_key(name)) and not _SURVIVAL.fullmatch(key):
            log.warning("Column '%s' is not scored. Name it like survival_365.", name)
    if (
        "split" in table
        and (trained := np.isin(table.labels("split"), ["train", "training"])).any()
    ):
        log.warning(
            "%s: column 'split' marks %d rows for training. All are scored, so remove any that "
            "the model saw.",
            *(table.path, trained.sum()),
        )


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
