"""The data module of a cohort with one row a patient."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from lightning import LightningDataModule

from survbind.data.batches import Batches
from survbind.data.cohort import Cohort
from survbind.data.horizons import TimeUnit, default_horizons
from survbind.data.loading import Sources
from survbind.data.modalities import Modality, Schema
from survbind.data.patients import Patients
from survbind.data.splits import Split, assign_folds
from survbind.encoders import FeatureStore
from survbind.errors import InputError, suggestion
from survbind.io.outcomes import read_outcomes

log = logging.getLogger(__name__)

_PARTS = {
    "train": ["train", "training"],
    "validation": ["val", "valid", "validate", "validation", "dev"],
    "test": ["test", "testing"],
}


class CohortDataModule(LightningDataModule):
    """A table of patients, with any number of modalities that any patient may lack.

    Args:
        table: One row a patient: CSV, TSV, Excel or Parquet. Paths in it are relative to it.
        modalities: The inputs, by name.
        id: The column of patient ids.
        time: The column of times to the event, or to the last follow-up.
        event: The column in which 1 means that the event happened, and 0 that it did not.
        event_values: Codes that mean an event, if not 1 or true.
        censored_values: Codes that mean no event, if not 0 or false.
        time_unit: The unit of `time` and `horizons`.
        horizons: Times at which survival is reported and scored. The default is 1, 3 and 5 years.
        use: The modalities to use. The default is all of them.
        score_with: Score only the patients who have all of these modalities. All are trained on.
        fold: A column of your own cross-validation folds. Rows with none are left out.
        folds: The number of folds to draw, when there is no `fold` column.
        group: A column, such as the hospital, whose values each stay within one drawn fold.
        split: For `fit`, a column that says train, val or test. Rows with none are left out.
        seed: Seeds the drawn folds.
        features: The feature store, which runs can share.
        batch_size: Patients in a training step, over all devices together.
    """

    def __init__(
        self,
        table: str | Path | None = None,
        modalities: dict[str, Modality] | None = None,
        id: str = "patient_id",
        time: str = "time",
        event: str = "event",
        event_values: list[bool | int | str] | None = None,
        censored_values: list[bool | int | str] | None = None,
        time_unit: TimeUnit = "days",
        horizons: list[float] | None = None,
        use: list[str] | None = None,
        score_with: list[str] | None = None,
        fold: str | None = None,
        folds: int = 5,
        group: str | None = None,
        split: str | None = None,
        seed: int = 0,
        features: str | Path = "runs/features",
        batch_size: int = 64,
    ) -> None:
        super().__init__()
        if table is None:
            raise InputError("No table of patients was given. Add --data.table FILE.")
        if folds < 2 or batch_size < 1 or not all(0 < h < np.inf for h in horizons or []):
            raise InputError("Set data.folds to 2 or more, and batch_size and horizons above 0.")
        self.table = Path(table).expanduser()
        self.modalities = modalities or {}
        self.id, self.time, self.event = id, time, event
        self.event_values, self.censored_values = event_values, censored_values
        self.time_unit = time_unit
        self.horizons = sorted(set(horizons or []))
        self.use = self._known(list(self.modalities) if use is None else use, "use")
        self.score_with = self._known(score_with or [], "score_with")
        self.fold, self.folds, self.group, self.split, self.seed = fold, folds, group, split, seed
        self.store = FeatureStore(Path(features).expanduser())
        self.batch_size = batch_size
        self._check_modalities()

        self.schemas: dict[str, Schema] = {}
        self.cohort: Cohort
        self.patients: Patients
        self.scored: np.ndarray
        self.current: Split

    def load(self, need_outcomes: bool = True, device: torch.device | None = None) -> None:
        """Read and check the cohort, encoding whatever the feature store lacks."""
        cohort = Cohort.read(self.table, self.id)
        if need_outcomes:
            cohort = cohort.without(np.isnan(self._outcomes(cohort)[0]), "no outcome")
        for column in filter(None, [self.fold, self.split]):
            cohort = cohort.without(cohort.table.labels(column) == "", f"no value for '{column}'")
        self._require_patients(cohort)
        self._parts(cohort)
        self._groups(cohort)

        # A trained model expects all of its modalities, so those not in use are loaded as absent.
        expected = self._known(list(self.schemas), "modalities") or self.use
        wanted = {name: self.modalities[name] for name in expected + self.score_with}
        sources = Sources(cohort, wanted, self.schemas, [self.id, self.time, self.event])
        inputs = sources.load(expected, self.use, self.store, device or torch.device("cpu"))
        self.schemas = {name: sources.schemas[name] for name in expected}
        # New patients may lack outcomes, or have only part of one.
        has_outcomes = need_outcomes or self._has_outcomes(cohort)
        blank = np.full(len(cohort), np.nan), np.zeros(len(cohort), dtype=bool)
        time, event = self._outcomes(cohort) if has_outcomes else blank
        patients = Patients(np.arange(len(cohort)), time, event, inputs)

        has = sources.listed | {name: inputs[name].present for name in self.use if name in inputs}
        kept = patients.presence.sum(axis=1) > 0
        self.cohort = cohort.without(~kept, "none of the modalities")
        self._require_patients(self.cohort)
        self.scored = np.all([kept, *(has[name] for name in self.score_with)], axis=0)[kept]
        self.patients = patients.take(np.flatnonzero(kept)).renumbered()
        if need_outcomes and not self.horizons:
            self.horizons = default_horizons(self.patients.time, self.time_unit)
        self.current = self.holdout()

    def holdout(self) -> Split:
        """The split that `fit` uses: that of the `split` column, or else everyone in training."""
        parts = self._parts(self.cohort)
        return Split("test", *(np.flatnonzero(parts == part) for part in _PARTS))

    def cross_validation(self) -> list[Split]:
        if self.fold:
            assigned = self.cohort.table.labels(self.fold)
        else:
            # Drawn in the order of the ids, so that sorting the table changes no patient's fold.
            order = np.argsort(self.cohort.ids)
            groups = self._groups(self.cohort)
            drawn = assign_folds(
                self.patients.event[order],
                self.folds,
                self.seed,
                None if groups is None else groups[order],
            )
            assigned = drawn[np.argsort(order)].astype(str)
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

    def in_order_of_ids(self, rows: np.ndarray) -> Patients:
        """Training takes patients in this order, so that sorting the table changes no result."""
        return self.patients.take(rows[np.argsort(self.cohort.ids[rows])])

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        device = self.trainer.strategy.root_device
        if not hasattr(self, "patients"):
            self.load(need_outcomes=stage != "predict", device=device)
        self.patients = self.patients.resident_on(device)

    def train_dataloader(self) -> Batches:
        return self._shared_batches(self.batch_size)

    def val_dataloader(self) -> Batches:
        """The training patients again: each is scored by the members that held them out."""
        return self._shared_batches(None)

    def _shared_batches(self, size: int | None) -> Batches:
        trainer, seed = self.trainer, torch.initial_seed()
        if trainer is None:
            return Batches(self.training, size)
        rank, world_size = trainer.global_rank, trainer.world_size
        return Batches(self.training, size, lambda: [seed, trainer.current_epoch], rank, world_size)

    def _outcomes(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        return read_outcomes(
            cohort.table, self.time, self.event, self.event_values, self.censored_values
        )

    def _has_outcomes(self, cohort: Cohort) -> bool:
        try:
            self._outcomes(cohort)
        except InputError:
            return False
        return True

    def _parts(self, cohort: Cohort) -> np.ndarray:
        if not self.split:
            return np.full(len(cohort), "train")
        part_of = {word: part for part, words in _PARTS.items() for word in words}
        parts = np.array([part_of.get(label, "") for label in cohort.table.labels(self.split)])
        if (unknown := parts == "").any():
            remedy = "Correct it, or empty the cell to leave the patient out."
            cohort.table.refuse(unknown, self.split, "is not train, val or test", remedy)
        return parts

    def _groups(self, cohort: Cohort) -> np.ndarray | None:
        if not self.group:
            return None
        groups = cohort.table.labels(self.group)
        if (blank := groups == "").any():
            cohort.table.refuse(blank, self.group, "names no group", "Fill it in.")
        return groups

    def _known(self, names: Sequence[str], option: str) -> list[str]:
        for name in names:
            if name not in self.modalities:
                hint = suggestion(name, self.modalities)
                raise InputError(f"data.{option} names '{name}', which is not a modality. {hint}")
        return [name for name in self.modalities if name in names]

    def _check_modalities(self) -> None:
        if not self.use:
            raise InputError("No modality is in use. Declare one under data.init_args.modalities.")
        for name in self.modalities:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise InputError(f"Name the modality '{name}' with letters, digits, _ and - alone.")
        hubs = Counter(self.modalities[name].side for name in self.use if self.modalities[name].hub)
        if crowded := [side for side, count in hubs.items() if count > 1]:
            raise InputError(f"The {crowded[0]} side has several hubs. Set `hub` on one modality.")
        if self.fold and self.group:
            raise InputError(
                "data.group shapes drawn folds only. Remove it, or set data.fold to null."
            )

    def _require_patients(self, cohort: Cohort) -> None:
        if not len(cohort):
            reasons = "; ".join(
                f"{n} with {why}" for why, n in Counter(cohort.left_out.values()).items()
            )
            raise InputError(f"{self.table}: every patient was left out ({reasons}).")
