"""Splits by patient, stratified by event."""

from dataclasses import dataclass

import numpy as np

from survbind.errors import InputError


@dataclass(frozen=True)
class Split:
    """Positions in the cohort. A model is fitted, stopped and calibrated on `train` alone."""

    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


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
