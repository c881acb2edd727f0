"""Statistics that can be shared, since none of them is one patient's value."""

import numpy as np

FEWEST_PATIENTS = 5
"""Nothing is learned from fewer patients: it would be noise, and could identify them."""


def shared_median(values: np.ndarray) -> np.ndarray:
    """The median if five patients share it, and otherwise the mean of the middle five or six.

    Args:
        values: A row for each patient, with NaN for a gap. Each column has its own median.
    """
    ordered, count, median = _ranked(values)
    outer = np.maximum(count - FEWEST_PATIENTS, 0) // 2
    rank = np.arange(len(ordered)).reshape(-1, *[1] * (ordered.ndim - 1))
    middle = ordered.mean(axis=0, where=(rank >= outer) & (rank < count - outer))
    return np.where((ordered == median).sum(axis=0) >= FEWEST_PATIENTS, median, middle)


def varies(values: np.ndarray) -> np.ndarray:
    """Whether five patients (rows) differ from each column's median. NaN is a gap."""
    if not len(values):
        return np.zeros(values.shape[1], dtype=bool)
    ordered, count, median = _ranked(values)
    return count - (ordered == median).sum(axis=0) >= FEWEST_PATIENTS


def _ranked(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ordered = np.sort(values, axis=0)
    count = np.asarray((~np.isnan(ordered)).sum(axis=0))
    return ordered, count, np.take_along_axis(ordered, count[None] // 2, axis=0)[0]
