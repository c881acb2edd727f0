"""What every data module shares: the table, its outcomes, and splits by patient."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule

from survbind import problems
from survbind.data.acquisition import Cutoff
from survbind.data.cohort import ROW_NUMBER, Cohort, loose_id
from survbind.data.horizons import default_horizons
from survbind.data.loading import CodedPatients, Sources
from survbind.data.modalities import Modality, Schema
from survbind.data.patients import Patients
from survbind.data.screening import describe_columns
from survbind.data.splits import PARTS, Split, assign_folds, parts_of, placed
from survbind.encoders import FeatureStore
from survbind.errors import InputError, suggestion
from survbind.io.dates import DateOrder
from survbind.io.durations import TimeUnit
from survbind.io.outcomes import Endpoint, Outcomes
from survbind.io.patterns import ID
from survbind.io.tables import column_key
from survbind.io.timeline import Timeline


class TableDataModule(LightningDataModule, ABC):
    """A table whose rows belong to patients.

    Args:
        table: CSV, TSV, Excel or Parquet. Paths in it are relative to it.
        id: The column of patient ids. With null, each row is a patient, numbered from 1.
        time: The column of times to the event or the last follow-up, or of their dates. Of several,
            such as the date of death and that of the last visit, a row takes the first it fills.
        event: The column in which 1 means that the event happened, and 0 that it did not. With
            null and several `time` columns, it happened unless the time is from the last of them.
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
        competing_values: Codes of competing events, which the cause-specific model censors.
        baseline: The column of dates from which time counts.
        date_order: The order in a date such as 01/02/2024, where the table does not show it.
        acquired: For any modality, the column of its dates, or of its offsets from baseline. What
            is from after baseline or the landmark, or has no date, is left out.
        landmark: Predict from this time after baseline, for the patients still followed then.
        files: Columns to add to the table, each from patterns such as `slides/{id}*.svs`.
        allow_shared_files: Go on although two patients have the same file.
        allow_missing: Columns, or whole modalities, that new patients may be scored without: where
            one is absent, empty for everyone, or has a category that the model does not know.
    """

    modalities: Mapping[str, Modality]
    use: list[str]

    def __init__(
        self,
        table: str | Path | None = None,
        id: str | None = "patient_id",
        time: list[str] | str | None = "time",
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
        competing_values: list[bool | int | str] | None = None,
        baseline: str | None = None,
        date_order: DateOrder | None = None,
        acquired: dict[str, str] | None = None,
        landmark: float | None = None,
        files: dict[str, list[str] | str] | None = None,
        allow_shared_files: bool = False,
        allow_missing: list[str] | None = None,
    ) -> None:
        super().__init__()
        if table is None:
            raise InputError("No table of patients was given. Add --data.table FILE.")
        if folds < 2 or not all(0 < horizon < np.inf for horizon in horizons or []):
            raise InputError("Set data.folds to 2 or more, and every horizon above 0.")
        if fold and group:
            raise InputError("data.group shapes drawn folds only. Remove it, or data.fold.")
        if not 0 <= (landmark or 0) < np.inf:
            raise InputError("Set data.landmark to a time of 0 or more, in data.time_unit.")
        self.files = {c: [own] if isinstance(own, str) else own for c, own in (files or {}).items()}
        if bare := [pattern for own in self.files.values() for pattern in own if ID not in pattern]:
            raise InputError(f"The pattern {bare[0]} needs {ID}, as in slides/{ID}*.svs.")
        self.table = Path(table).expanduser()
        times = [time] if isinstance(time, str) else time or [""]
        if id is None and self.files:
            raise InputError("The patterns of data.files need ids. Name their column as data.id.")
        self.id, self.time, self.event = id or ROW_NUMBER, times[0], event or ""
        self.acquired, self.landmark = acquired or {}, landmark
        self.allow_shared_files, self.allow_missing = allow_shared_files, allow_missing or []
        self.timeline = Timeline(time_unit, baseline, date_order, [*times, *self.acquired.values()])
        codes = event_values, censored_values, competing_values
        self.endpoint = Endpoint(times, self.event, *codes, self.timeline)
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
        self.late: dict[str, int] = {}  # of each modality in `acquired`, the rows left out
        self.current: Split
        self.only: list[str] = []  # if any, no other patient's files need be read
        self.is_training_table = False  # of the trained model that it is loaded for
        self.coded: CodedPatients = {}

    @abstractmethod
    def load(self, labelled: bool = True, device: torch.device | None = None) -> None:
        """Read and check the cohort. One that is not `labelled` is only to be predicted."""

    def holdout(self) -> Split:
        """The split that `fit` uses: that of the `split` column, or else everyone in training."""
        parts = parts_of(self.cohort, self.split)
        return Split("test", *(np.flatnonzero(parts == part) for part in PARTS))

    def everyone(self) -> Split:
        """The split of a model that is fitted to all the patients."""
        nobody = np.empty(0, dtype=np.int64)
        return Split("all", np.arange(len(self.cohort)), nobody, nobody)

    def cross_validation(self) -> list[Split]:
        if self.fold:
            assigned = self.cohort.table.labels(self.fold)
        else:
            assigned = self._draw_folds(self._by_id(), self.folds).astype(str)
        names = sorted(set(assigned), key=lambda name: (len(name), name))
        if len(names) < 2:
            raise InputError(f"{self.table}: column '{self.fold}' must name at least two folds.")
        if len(names) > len(set(self.cohort.ids)) / 2:
            raise InputError(
                f"{self.table}: {len(names)} folds leave patients alone in theirs, and metrics are "
                "computed within a fold. Use fewer, with --data.folds or --data.fold."
            )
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
        return self.in_training_order(self.current.train)

    def seen_in(self, split: Split) -> np.ndarray:
        """The rows that fitting a model to this split depends on."""
        return split.train

    def in_training_order(self, rows: np.ndarray) -> Patients:
        """These patients, sorted by their data. Neither ids nor the table's order shape a model."""
        rows = rows[np.argsort(self.cohort.ids[rows], kind="stable")]  # among those who are alike
        return self.patients.take(rows[self.patients.take(rows).content_order()])

    def schemas_of(self, split: Split) -> dict[str, Schema]:
        """The schemas, with what the table columns hold in the patients whom a split fits to."""
        rows = self.seen_in(split)
        records = self.patients.take(rows[~np.isnan(self.patients.time[rows])]).records
        return {
            name: schema | describe_columns(records[name]) if name in records else schema
            for name, schema in self.schemas.items()
        }

    def _by_id(self) -> np.ndarray:
        """The rows in the order of their ids, so that folds depend on no choice of inputs."""
        return np.argsort(self.cohort.ids, kind="stable")

    def _draw_folds(self, rows: np.ndarray, count: int, by_group: bool = True) -> np.ndarray:
        """Each row's fold, or -1. Patients are drawn in the order in which `rows` lists them."""
        # Ids that differ only in case or leading zeros may be one patient's, so they share a fold.
        patient = pd.factorize(np.array([loose_id(id_) for id_ in self.cohort.ids[rows]]))[0]
        first = rows[np.unique(patient, return_index=True)[1]]
        groups = self.cohort.table.labels(self.group)[first] if self.group and by_group else None
        folds = np.full(len(self.cohort), -1)
        folds[rows] = assign_folds(self.patients.event[first], count, self.seed, groups)[patient]
        return folds

    def _sources(self, cohort: Cohort, names: Collection[str], cutoff: Cutoff) -> Sources:
        """The tables of the named modalities."""
        modalities = {name: self.modalities[name] for name in names}
        if self.id == ROW_NUMBER and any(own.table for own in modalities.values()):
            raise InputError("A side table is joined by id. Name the id column as data.id.")
        # A few patients who are picked from the training table may all have the same gap.
        picked = self.is_training_table and self.only
        excused = [name for name in names if picked or name not in self.use]
        sources = Sources(
            cohort,
            modalities,
            self.schemas,
            [self.id, *self.endpoint.columns],
            cutoff,
            self.allow_missing + excused,
            self.is_training_table,
        )
        if self.allow_missing and self.schemas:
            columns = (own.columns([], sources.schemas[name]) for name, own in modalities.items())
            known = [*modalities, *(column for own in columns for column in own)]
            keys = set(map(column_key, known))
            for name in (name for name in self.allow_missing if column_key(name) not in keys):
                hint = suggestion(name, known)
                problems.report(f"data.allow_missing names '{name}', which is no input. {hint}")
        self.coded = sources.coded
        return sources

    def _with_splits(self, cohort: Cohort, labelled: bool) -> Cohort:
        for column in self.subgroups if labelled else []:
            with problems.step():
                cohort.table.raw(column)
        cohort = placed(cohort, self.fold, self.split, self.group)
        self._require_patients(cohort)
        return cohort

    def _with_outcomes(self, cohort: Cohort, required: bool) -> Cohort:
        """New patients may have no outcomes, or only part of one."""
        outcomes = Outcomes.unknown(len(cohort), given=required)
        with problems.step() if required else suppress(InputError):
            outcomes = self.endpoint.read(cohort.table)
        return replace(cohort, outcomes=outcomes)

    def _from_landmark(self, cohort: Cohort, labelled: bool) -> Cohort:
        """Count time from the landmark. Whoever did not reach it has no outcome to predict."""
        if not self.landmark:
            return cohort
        ended = cohort.outcomes.time <= self.landmark
        outcomes = replace(cohort.outcomes, time=cohort.outcomes.time - self.landmark).only(~ended)
        leaving = cohort.among(cohort.ids[ended]) & labelled
        cohort = replace(cohort, outcomes=outcomes)
        return cohort.without(leaving, "follow-up that ended by the landmark")

    def _cutoff(self, modalities: Collection[str], labelled: bool) -> Cutoff:
        for name in (name for name in self.acquired if name not in modalities):
            hint = suggestion(name, modalities)
            problems.report(f"data.acquired names '{name}', which is not a modality. {hint}")
        cutoff = Cutoff(self.timeline, self.acquired, self.landmark or 0, labelled)
        self.late = cutoff.counts
        return cutoff

    def _finish_loading(self, cohort: Cohort, patients: Patients, labelled: bool) -> None:
        """Leave out the rows with no input at all."""
        kept = patients.presence.sum(axis=1) > 0
        self.cohort = cohort.without(~kept, "none of the modalities")
        self._require_patients(self.cohort)
        self.patients = patients.take(np.flatnonzero(kept)).renumbered()
        self.scored = None if self.scored is None else self.scored[kept]
        self.competing = self.cohort.outcomes.competing if self.endpoint.competing_values else None
        known = self.patients.time[~np.isnan(self.patients.time)]
        if labelled and len(known) and not self.horizons:
            self.horizons = default_horizons(known, self.time_unit)

    def _require_patients(self, cohort: Cohort) -> None:
        if not len(cohort):
            counts = Counter(reason for _, reason in cohort.left_out)
            reasons = "; ".join(f"{count} with {reason}" for reason, count in counts.items())
            raise InputError(f"{self.table}: every patient was left out ({reasons}).")
