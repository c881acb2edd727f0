"""Splits by patient, stratified by event."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survbind import problems
from survbind.data.cohort import Cohort
from survbind.errors import InputError

PARTS = {
    "train": ["train", "training"],
    "validation": ["val", "valid", "validate", "validation", "dev"],
    "test": ["test", "testing"],
}


@dataclass(frozen=True)
class Split:
    """Positions in the cohort. A model is fitted, stopped and calibrated on `train` alone."""

    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def parts_of(cohort: Cohort, column: str | None) -> np.ndarray:
    """Each row's part of the user's split. With none, everyone is in training."""
    if not column:
        return np.full(len(cohort), "train")
    part_of = {word: part for part, words in PARTS.items() for word in words}
    parts = np.array([part_of.get(label, "") for label in cohort.table.labels(column)], dtype=str)
    remedy = "Correct it, or empty the cell to leave the patient out."
    cohort.table.forbid(parts == "", column, "is not train, val or test", remedy)
    return parts


def placed(cohort: Cohort, fold: str | None, split: str | None, group: str | None) -> Cohort:
    """Leave out the rows that the user's columns do not place, and check the rest."""
    for column in filter(None, [fold, split]):
        with problems.step():
            cohort = cohort.without(cohort.table.labels(column) == "", f"no value for '{column}'")
    for column in filter(None, [fold, split, group]):
        with problems.step():
            labels = parts_of(cohort, split) if column == split else cohort.table.labels(column)
            if column == group:
                cohort.table.forbid(labels == "", column, "names no group", "Fill it in.")
            first = pd.Series(labels).groupby(cohort.ids).transform("first").to_numpy()
            cohort.table.forbid(
                labels != first,
                column,
                "differs from this patient's first row, so the patient is in two splits",
                "Give all of a patient's rows one value, or training data would leak into a test.",
            )
    return cohort


def assign_folds(
    event: np.ndarray, folds: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """A fold for each patient, with events spread evenly and no group in two folds."""
    if groups is None:
        if len(event) < folds:
            raise InputError(f"{len(event)} patients cannot fill {folds} folds. Use fewer folds.")
        shuffled = np.random.default_rng(seed).permutation(len(event))
        dealt = shuffled[np.argsort(~event[shuffled], kind="stable")]
        assigned = np.empty(len(event), dtype=np.int64)
        assigned[dealt] = np.arange(len(event)) % folds
        return assigned

    names, group = np.unique(groups, return_inverse=True)
    if len(names) < folds:
        raise InputError(f"{len(names)} groups cannot fill {folds} folds. Lower --data.folds.")
    # Each group's share of the events and of the censored patients. The largest is placed first.
    shares = np.stack(
        [np.bincount(group, kind) / max(kind.sum(), 1) for kind in (event, ~event)], 1
    )
    shuffled = np.random.default_rng(seed).permutation(len(names))
    filled = np.zeros((folds, 2))
    fold_of_group = np.empty(len(names), dtype=np.int64)
    for index in shuffled[np.argsort(-shares[shuffled].sum(1), kind="stable")]:
        fold_of_group[index] = np.lexsort((filled.sum(1), filled @ shares[index]))[0]
        filled[fold_of_group[index]] += shares[index]
    return fold_of_group[group]
