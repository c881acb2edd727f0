"""What every data module shares: the table, its outcomes, and splits by patient."""

from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule

from survbind.data.cohort import Cohort
from survbind.data.horizons import TimeUnit, default_horizons
from survbind.data.modalities import Schema
from survbind.data.patients import Patients
from survbind.data.splits import Split, assign_folds
from survbind.encoders import FeatureStore
from survbind.errors import InputError
from survbind.io.outcomes import read_outcomes

_PARTS = {
    "train": ["train", "training"],
    "validation": ["val", "valid", "validate", "validation", "dev"],
    "test": ["test", "testing"],
}


class TableDataModule(LightningDataModule, ABC):
    """A table whose rows belong to patients.

    Args:
        table: CSV, TSV, Excel or Parquet. Paths in it are relative to it.
        id: The column of patient ids.
        time: The column of times to the event, or to the last follow-up.
        event: The column in which 1 means that the event happened, and 0 that it did not.
        event_values: Codes that mean an event, if not 1 or true.
        censored_values: Codes that mean no event, if not 0 or false.
        time_unit: The unit of `time` and `horizons`.
        horizons: Times at which survival is reported and scored. The default is 1, 3 and 5 years.
        fold: A column of your own cross-validation folds. Rows with none are left out.
        folds: The number of folds to draw, when there is no `fold` column.
        group: A column, such as the hospital, whose values each stay within one drawn fold.
        split: For `fit`, a column that says train, val or test. Rows with none are left out.
        subgroups: Columns, such as the hospital, within whose values the report also scores.
        seed: Seeds the drawn folds.
        features: The feature store, which runs can share.
    """

    def __init__(
        self,
        table: str | Path | None = None,
        id: str = "patient_id",
        time: str | None = "time",
        event: str | None = "event",
        event_values: list[bool | int | str] | None = None,
        censored_values: list[bool | int | str] | None = None,
        time_unit: TimeUnit = "days",
        horizons: list[float] | None = None,
        fold: str | None = None,
        folds: int = 5,
        group: str | None = None,
        split: str | None = None,
        subgroups: list[str] | None = None,
        seed: int = 0,
        features: str | Path = "runs/features",
    ) -> None:
        super().__init__()
        if table is None:
            raise InputError("No table of patients was given. Add --data.table FILE.")
        if folds < 2 or not all(0 < horizon < np.inf for horizon in horizons or []):
            raise InputError("Set data.folds to 2 or more, and every horizon above 0.")
        if fold and group:
            raise InputError("data.group shapes drawn folds only. Remove it, or data.fold.")
        self.table = Path(table).expanduser()
        self.id, self.time, self.event = id, time or "", event or ""
        self.event_values, self.censored_values = event_values, censored_values
        self.time_unit = time_unit
        self.horizons = sorted(set(horizons or []))
        self.fold, self.folds, self.group, self.split, self.seed = fold, folds, group, split, seed
        self.subgroups = subgroups or []
        self.store = FeatureStore(Path(features).expanduser())

        self.schemas: dict[str, Schema] = {}
        self.cohort: Cohort
        self.patients: Patients
        self.scored: np.ndarray | None = None
        self.competing: np.ndarray | None = None  # who had a competing event, if any is declared
        self.current: Split

    @abstractmethod
    def load(self, labelled: bool = True, device: torch.device | None = None) -> None:
        """Read and check the cohort. One that is not `labelled` is only to be predicted."""

    def holdout(self) -> Split:
        """The split that `fit` uses: that of the `split` column, or else everyone in training."""
        parts = self._parts(self.cohort)
        return Split("test", *(np.flatnonzero(parts == part) for part in _PARTS))

    def cross_validation(self) -> list[Split]:
        if self.fold:
            assigned = self.cohort.table.labels(self.fold)
        else:
            assigned = self._draw_folds(np.arange(len(self.cohort)), self.folds).astype(str)
        names = sorted(set(assigned), key=lambda name: (len(name), name))
        if len(names) < 2:
            raise InputError(f"{self.table}: column '{self.fold}' must name at least two folds.")
        nobody = np.empty(0, dtype=np.int64)
        return [
            Split(
                str(name),
                np.flatnonzero(assigned != name),
                nobody,
                np.flatnonzero(assigned == name),
            )
            for name in names
        ]

    @property
    def training(self) -> Patients:
        return self.in_order_of_ids(self.current.train)

    def seen_in(self, split: Split) -> np.ndarray:
        """The rows that fitting a model to this split depends on."""
        return split.train

    def in_order_of_ids(self, rows: np.ndarray) -> Patients:
        """Training takes patients in this order, so that sorting the table changes no result."""
        return self.patients.take(rows[np.argsort(self.cohort.ids[rows], kind="stable")])

    def _draw_folds(self, rows: np.ndarray, count: int, by_group: bool = True) -> np.ndarray:
        """A fold for each of the rows, drawn by patient in the order of their ids."""
        _, first, patient = np.unique(self.cohort.ids[rows], return_index=True, return_inverse=True)
        groups = (
            self.cohort.table.labels(self.group)[rows[first]] if self.group and by_group else None
        )
        return assign_folds(self.patients.event[rows[first]], count, self.seed, groups)[patient]

    def _with_splits(self, cohort: Cohort) -> Cohort:
        """Leave out the rows that the user's split does not place, and check the rest."""
        for column in filter(None, [self.fold, self.split]):
            cohort = cohort.without(cohort.table.labels(column) == "", f"no value for '{column}'")
        self._require_patients(cohort)
        if self.group and (blank := cohort.table.labels(self.group) == "").any():
            cohort.table.refuse(blank, self.group, "names no group", "Fill it in.")
        for column in filter(None, [self.fold, self.split, self.group]):
            labels = self._parts(cohort) if column == self.split else cohort.table.labels(column)
            first = pd.Series(labels).groupby(cohort.ids).transform("first").to_numpy()
            if (torn := labels != first).any():
                remedy = (
                    "Give all of a patient's rows one value, or a test would see training data."
                )
                cohort.table.refuse(torn, column, "differs from this patient's first row", remedy)
        return cohort

    def _outcomes(self, cohort: Cohort, required: bool) -> tuple[np.ndarray, np.ndarray]:
        """Times and events. New patients may have none, or only part of one."""
        try:
            return read_outcomes(
                cohort.table, self.time, self.event, self.event_values, self.censored_values
            )
        except InputError:
            if required:
                raise
            return np.full(len(cohort), np.nan), np.zeros(len(cohort), dtype=bool)

    def _finish_loading(self, cohort: Cohort, patients: Patients, labelled: bool) -> None:
        """Leave out the rows with no input at all."""
        kept = patients.presence.sum(axis=1) > 0
        self.cohort = cohort.without(~kept, "none of the modalities")
        self._require_patients(self.cohort)
        self.patients = patients.take(np.flatnonzero(kept)).renumbered()
        self.scored = None if self.scored is None else self.scored[kept]
        known = self.patients.time[~np.isnan(self.patients.time)]
        if labelled and len(known) and not self.horizons:
            self.horizons = default_horizons(known, self.time_unit)

    def _parts(self, cohort: Cohort) -> np.ndarray:
        if not self.split:
            return np.full(len(cohort), "train")
        part_of = {word: part for part, words in _PARTS.items() for word in words}
        parts = np.array([part_of.get(label, "") for label in cohort.table.labels(self.split)])
        if (unknown := parts == "").any():
            remedy = "Correct it, or empty the cell to leave the patient out."
            cohort.table.refuse(unknown, self.split, "is not train, val or test", remedy)
        return parts

    def _require_patients(self, cohort: Cohort) -> None:
        if not len(cohort):
            counts = Counter(reason for _, reason in cohort.left_out)
            reasons = "; ".join(f"{count} with {reason}" for reason, count in counts.items())
            raise InputError(f"{self.table}: every patient was left out ({reasons}).")
