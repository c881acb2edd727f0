"""New patients' columns that are in other units or codes than the training table's."""

import logging

import numpy as np

from survbind.data.patients import MISSING_CATEGORY
from survbind.io.tables import Table

log = logging.getLogger(__name__)

_FEWEST = 5
_NEARLY_ALL = 0.9
_ASSAY_SHARE = 0.02  # of its many columns, a few stray in any batch


def rough_ranges(numbers: np.ndarray) -> list[list[float]]:
    """Each column's ends, rounded outward to one digit so that neither is a patient's value."""

    def rounded_up(value: float) -> float:
        step = 10 ** np.floor(np.log10(abs(value) or 1))
        return float(f"{np.ceil(round(value / step, 5)) * step:.1g}")

    columns = (column[~np.isnan(column)].astype(float) for column in numbers.T)
    return [
        [0 - rounded_up(-own.min()), rounded_up(own.max())] if len(own) >= _FEWEST else []
        for own in columns
    ]


def screen_numbers(
    table: Table, names: list[str], numbers: np.ndarray, ranges: list[list[float]]
) -> None:
    low, high = np.array([own or [np.nan] * 2 for own in ranges], np.float32).reshape(-1, 2).T
    outside = ((numbers < low) | (numbers > high)) & (low < high)
    share = outside.sum(axis=0) / np.maximum((~np.isnan(numbers)).sum(axis=0), 1)
    strays = np.flatnonzero(share > 0.5)
    if len(strays) < _ASSAY_SHARE * len(names):
        return
    for at in strays[np.argsort(-share[strays], kind="stable")][:_FEWEST]:
        problem = f"is outside the training table's range, about {low[at]:g} to {high[at]:g}"
        remedy = "Convert the column to that table's unit, or empty it."
        if share[at] >= _NEARLY_ALL and _is_systematic(numbers[outside[:, at], at]):
            table.forbid(outside[:, at], names[at], problem, remedy)
        else:
            _warn(table, outside[:, at], names[at], f"{problem}. Check its unit")


def screen_categories(
    table: Table, names: list[str], categories: np.ndarray, known: list[list[int]]
) -> None:
    for column, codes, seen in zip(names, categories.T, known, strict=True):
        given = codes != MISSING_CATEGORY
        new = given & ~np.isin(codes, seen)
        if any(seen) and (new == given).all() and _is_systematic(codes[new]):
            problem = "did not occur in training, and nor did any other value of this column"
            table.forbid(new, column, problem, "Write them as that table did, or empty the column.")
        elif new.any():
            problem = "did not occur in training, so it counts as average. Check its spelling"
            _warn(table, new, column, problem)


def _is_systematic(values: np.ndarray) -> bool:
    """A few patients may be unusual, and one value for all may be a new hospital or year."""
    return len(values) >= _FEWEST and np.ptp(values) > 0


def _warn(table: Table, rows: np.ndarray, column: str, problem: str) -> None:
    first = int(rows.argmax())
    place, cell = table.place(first, column), table.raw(column)[first]
    log.warning("%s: '%s' %s. Such cells: %d.", place, cell, problem, rows.sum())
