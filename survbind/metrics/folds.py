"""How much each fold counts in a score, so that no small one sways it."""

import numpy as np
import pandas as pd

from survbind.metrics.predictions import survival_columns
from survbind.metrics.samples import sample_of
from survbind.survival.kaplan_meier import divide

FEWEST_IN_FOLD = 10
# These rest on events, and the other metrics on all patients.
_BY_EVENTS = ("c_index", "auc", "calibration_slope")


class Folds:
    """The folds of some `scored_rows`, in the order of their names.

    Folds of about one size count equally. Otherwise each counts by its size, and one with under
    ten patients is left out, unless most patients are in such folds.
    """

    def __init__(self, rows: pd.DataFrame) -> None:
        self._rows = rows
        sizes = rows.groupby("fold")["event"].agg(["size", "sum"])
        self.patients, self.events = sizes["size"], sizes["sum"]
        small = (self.patients < FEWEST_IN_FOLD) & ~_is_large(self.patients)
        is_exception = 2 * self.patients[small].sum() < len(rows)
        self.too_small: list[str] = list(sizes.index[small & is_exception])

    def mean(self, metric: str, values: np.ndarray) -> np.ndarray:
        """The mean over folds of `values[fold, ...]`, in which NaN is an undefined value."""
        sizes = self.events if metric.startswith(_BY_EVENTS) else self.patients
        sizes = sizes.where(~sizes.index.isin(self.too_small), 0)
        even = _is_large(sizes)[sizes > 0].all()
        weights = (sizes > 0 if even else sizes).to_numpy(float)
        return divide(weights @ np.nan_to_num(values), weights @ np.isfinite(values))

    @property
    def large(self) -> pd.DataFrame:
        """The rows of the folds that have at least half as many patients as the largest."""
        return self._rows[self._rows["fold"].isin(self.patients.index[_is_large(self.patients)])]

    @property
    def horizon(self) -> float:
        """The last horizon if every large fold outlasts it, or a time that a tenth of each does."""
        folds = self.large.groupby("fold")
        end = min(sample_of(own).time.max() for _, own in folds)
        last = max(survival_columns(self._rows.columns), default=np.inf)
        return float(last if last < end else folds["time"].quantile(0.9).min())


def _is_large(sizes: pd.Series) -> pd.Series:
    return 2 * sizes >= sizes.max()
