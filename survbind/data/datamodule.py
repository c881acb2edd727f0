"""The data module of a cohort with one row a patient."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from survbind.data.base import TableDataModule
from survbind.data.batches import Batches
from survbind.data.cohort import Cohort
from survbind.data.loading import Sources
from survbind.data.modalities import Modality
from survbind.data.patients import Patients
from survbind.errors import InputError, suggestion
from survbind.io.tables import Table


class CohortDataModule(TableDataModule):
    """A table of patients, with any number of modalities that any patient may lack.

    Args:
        table: One row a patient: CSV, TSV, Excel or Parquet. Paths in it are relative to it.
        modalities: The inputs, by name.
        use: The modalities to use. The default is all of them.
        score_with: Score only the patients who have all of these modalities. All are trained on.
        batch_size: Patients in a training step, over all devices together.
        batch_tiles: The most vectors in a training step. Steps take fewer patients so as to hold
            half as many on average, and the largest bags of one that exceeds it are thinned.
        memory_gb: Features that need over half of this are streamed from their files.
    """

    def __init__(
        self,
        table: str | Path | None = None,
        modalities: dict[str, Modality] | None = None,
        use: list[str] | None = None,
        score_with: list[str] | None = None,
        batch_size: int = 64,
        batch_tiles: int = 2**18,
        memory_gb: float = 16.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(table, **kwargs)
        if not self.time or len(self.endpoint.columns) < 2:
            raise InputError("Name the columns data.time and data.event.")
        if min(batch_size, batch_tiles, memory_gb) <= 0:
            raise InputError("Set data.batch_size, data.batch_tiles and data.memory_gb above 0.")
        self.modalities = modalities or {}
        self.use = self._known(list(self.modalities) if use is None else use, "use")
        self.score_with = self._known(score_with or [], "score_with")
        self.batch_size, self.batch_tiles, self.memory_gb = batch_size, batch_tiles, memory_gb
        self.tables: dict[str, Table] = {}
        self.staged: Patients | None = None  # `training`, as the model has prepared it
        self._check_modalities()

    def load(self, labelled: bool = True, device: torch.device | None = None) -> None:
        cohort = Cohort.read(self.table, self.id).with_files(self.files, required=not self.schemas)
        cohort = self._with_outcomes(cohort.only(self.only) if self.only else cohort, labelled)
        cohort = cohort.without(~cohort.outcomes.given & labelled, "no outcome")
        cohort = self._with_splits(self._from_landmark(cohort, labelled), labelled)

        # A trained model expects all of its modalities, so those not in use are loaded as absent.
        expected = self._known(list(self.schemas), "modalities") or self.use
        score_with = self.score_with if labelled else []
        cutoff = self._cutoff(self.modalities, labelled)
        sources = self._sources(cohort, expected + score_with, cutoff)
        if labelled:
            in_use = [name for name in expected if name in self.use]
            sources.forbid_shared_files(in_use, self.allow_shared_files)
        device, memory = device or torch.device("cpu"), self.memory_gb * 1e9 / 2
        inputs = sources.load(expected, self.use, self.store, device, memory)
        self.schemas = {name: sources.schemas[name] for name in expected}

        has = sources.listed | {name: inputs[name].present for name in self.use if name in inputs}
        self.scored = np.all([has[name] for name in score_with], axis=0) if score_with else None
        patients = Patients(
            np.arange(len(cohort)), cohort.outcomes.time, cohort.outcomes.event, inputs
        )
        self._finish_loading(cohort, patients, labelled)
        kept = np.flatnonzero(cohort.among(self.cohort.ids))
        self.tables = {name: sources.tables[name].take(kept) for name in expected}
        self.current = self.holdout()

    def tables_to_encode(self) -> dict[str, Table]:
        """The checked table of each modality in use that has an encoder, whatever the outcomes."""
        cohort = Cohort.read(self.table, self.id).with_files(self.files, required=True)
        used = {name: self.modalities[name] for name in self.use if self.modalities[name].encodes}
        return Sources(cohort, used, {}, [], self._cutoff(self.modalities, labelled=False)).tables

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        device = self.trainer.strategy.root_device
        if not hasattr(self, "patients"):
            self.load(device=device)
        self.patients = self.patients.resident_on(device)

    def train_dataloader(self) -> Batches:
        return Batches.for_trainer(
            self.staged or self.training, self.batch_size, self.trainer, self.batch_tiles
        )

    def val_dataloader(self) -> Batches:
        """The training patients again: each is scored by the members that held them out."""
        return Batches.for_trainer(self.staged or self.training, None, self.trainer)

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
