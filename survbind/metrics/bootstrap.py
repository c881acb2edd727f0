"""Bootstrap resamples as weights, and the percentile intervals that they give."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from survbind.errors import InputError
from survbind.survival.kaplan_meier import divide

Metric = dict[str, Any]
Metrics = dict[str, Metric]

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2**22


def undefined(reason: str) -> Metric:
    return {"value": None, "low": None, "high": None, "reason": reason}


def interval(draws: np.ndarray) -> Metric:
    """The first draw is the value, and the finite ones after it give its 95% interval."""
    usable = draws[1:][np.isfinite(draws[1:])]
    low, high = np.quantile(usable, [0.025, 0.975]).tolist() if len(usable) else (None, None)
    return {"value": float(draws[0]), "low": low, "high": high}


def known_mean(values: np.ndarray | Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    """The mean of those that are not NaN, and NaN where all are."""
    return divide(np.nansum(values, axis=axis), np.isfinite(values).sum(axis=axis))


def resample(count: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Bootstrap weights in chunks of bounded size, each led by a column of ones."""
    random = np.random.default_rng(seed)
    chunk = max(1, _WEIGHTS_AT_ONCE // count)
    for start in range(0, max(resamples, 1), chunk):
        weights = np.ones((1 + min(chunk, resamples - start), count))
        for drawn in weights[1:]:
            drawn[:] = np.bincount(random.integers(count, size=count), minlength=count)
        yield np.ascontiguousarray(weights.T)


def patient_numbers(patients: Sequence[str] | None, rows: int) -> np.ndarray:
    """A number for each row's patient. With no `patients`, each row is its own."""
    if patients is None:
        return np.arange(rows)
    if len(patients) != rows:
        raise InputError(f"There are {len(patients)} patient IDs for {rows} rows. Give one a row.")
    # Sorted, so that the order of the rows changes no interval.
    return pd.factorize(np.array([str(patient) for patient in patients]), sort=True)[0]


def resampled_sums(statistics: np.ndarray, patients: np.ndarray, resamples: int) -> np.ndarray:
    """The column sums of `[rows, k]`, then those of each resample: `[1 + resamples, k]`.

    A patient's rows are drawn together, since they are not independent.
    """
    by_patient = pd.DataFrame(statistics, dtype=float).groupby(patients).sum().to_numpy()
    # Every resample of one patient is the same, which would claim an interval of no width.
    chunks = resample(len(by_patient), resamples if len(by_patient) > 1 else 0, seed=0)
    return np.vstack([by_patient.sum(axis=0), *(w[:, 1:].T @ by_patient for w in chunks)])
