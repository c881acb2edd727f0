"""The Brier score and the AUC at many times: within each fold, then averaged over folds."""

from contextlib import suppress

import numpy as np
import pandas as pd

from survbind.metrics.calibration import brier, null_brier
from survbind.metrics.discrimination import cumulative_auc
from survbind.metrics.folds import Folds
from survbind.metrics.samples import sample_of
from survbind.metrics.undefined import Undefined

_FEWEST_EVENTS = 5


def scores_over_time(
    rows: pd.DataFrame, survival: np.ndarray, times: np.ndarray
) -> dict[str, list[float | None]]:
    """`brier`, `brier_null` and `auc` of `survival[row, time]`.

    A fold in which a score is undefined is left out of its mean, as it is in `score`.
    """
    folds = [own for _, own in sorted(rows.groupby("fold").indices.items())]
    everyone = sample_of(rows)
    briers, nulls, aucs = scores = np.full((3, len(folds), len(times)), np.nan)
    for fold, own in enumerate(folds):
        sample = sample_of(rows.iloc[own])
        with suppress(Undefined):
            if (reached := times < sample.time.max()).any():
                briers[fold, reached] = brier(sample, survival[own][:, reached], times[reached])[
                    :, 0
                ]
                nulls[fold, reached] = null_brier(sample, everyone, times[reached])[:, 0]
        for column, at in enumerate(times):
            with suppress(Undefined):
                aucs[fold, column] = cumulative_auc(sample, -survival[own, column], at).item()
    # Before that, the curve would only trace the ranks of the first few patients.
    aucs[:, (everyone.time[everyone.event, None] <= times).sum(axis=0) < _FEWEST_EVENTS] = np.nan

    mean = Folds(rows).mean
    return {
        name: [None if np.isnan(value) else value for value in mean(name, own).tolist()]
        for name, own in zip(("brier", "brier_null", "auc"), scores, strict=True)
    }
