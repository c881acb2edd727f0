"""The data module of a table with one row a chest X-ray study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from survbind import problems
from survbind.cautions import caution
from survbind.data.acquisition import Cutoff
from survbind.data.base import TableDataModule
from survbind.data.chest.boxes import read_boxes
from survbind.data.chest.columns import checked_images, image_table, one_image_a_row, texts
from survbind.data.chest.index import marked_studies, warn_of_uncounted_events
from survbind.data.chest.studies import Studies
from survbind.data.cohort import Cohort
from survbind.data.modalities import Columns
from survbind.data.modalities.columns import Codes
from survbind.data.shared_files import forbid_shared_files
from survbind.data.splits import Split
from survbind.errors import InputError, suggestion
from survbind.io.tables import Table
from survbind.radiology.regions import REGIONS, SECTIONS
from survbind.radiology.sections import DEFAULT_LEXICON, sort_into_sections, split_report


class ChestXrayDataModule(TableDataModule):
    """Frontal chest radiographs, with any of boxes, reports, clinical values and outcomes.

    Args:
        table: One row a study. To predict, it may be one image, or a folder of them.
        image: The column that names each study's DICOM, PNG, JPEG or TIFF file. Null has none.
        findings: The column of free-text findings.
        impression: The column of impressions.
        report: In place of those two, a column that holds the whole report or names its file.
        sections: In place of those, a column for any of lungs, pleura, heart, bones, impression.
        lexicon: Words that place a sentence in lungs, pleura, heart or bones, in place of ours.
        numeric: Clinical columns of numbers.
        categorical: Clinical columns of categories.
        boxes: A CSV of boxes, or a Chest ImaGenome folder. Relative to the table.
        index: A column that is 1 in the study from which a patient's time counts. The default is
            the patient's first row with an outcome and an input.
        use: Any of `image` and `clinical`. The default is both.
        codes: What some cells of the clinical columns mean, as in `Columns`.
    """

    patients: Studies
    reads_reports = False
    """Whether studies to be predicted keep their reports, for a model that reads them."""
    draws_by_id = False
    """Whether splits are drawn as they were for a run of format 1."""

    def __init__(
        self,
        table: str | Path | None = None,
        image: str | None = "image",
        findings: str | None = "findings",
        impression: str | None = "impression",
        report: str | None = None,
        sections: dict[str, str] | None = None,
        lexicon: dict[str, list[str]] | None = None,
        numeric: list[str] | None = None,
        categorical: list[str] | None = None,
        boxes: str | None = None,
        index: str | None = None,
        use: list[str] | None = None,
        codes: Codes | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(table, **kwargs)
        self.use = ["image", "clinical"] if use is None else use
        for names, known in (
            (self.use, ["image", "clinical"]),
            ([*(sections or {}), *(lexicon or {})], SECTIONS),
        ):
            if unknown := [name for name in names if name not in known]:
                raise InputError(f"'{unknown[0]}' is not one of {', '.join(known)}. Correct it.")
        if image is None and ("clinical" not in self.use or not (numeric or categorical)):
            raise InputError(
                "With data.image null, only clinical columns are left. Name them as data.numeric "
                "or data.categorical, and keep `clinical` in data.use."
            )
        if codes and not (numeric or categorical):
            raise InputError("data.codes is for clinical columns. Name them, or remove it.")
        self.use = [name for name in self.use if image or name != "image"]
        self.image, self.boxes, self.index = image or "", image and boxes, index
        self.report, self.sections = report, sections
        whole: list[str | None] = [report] if report else [findings, impression]
        self.texts = [sections.get(name) for name in SECTIONS] if sections else whole
        self.lexicon = {**DEFAULT_LEXICON, **(lexicon or {})}
        columns = [*(numeric or []), *(categorical or [])]
        self.modalities = (
            {"clinical": Columns(numeric, categorical, codes=codes)} if columns else {}
        )
        self._inputs = [image, *columns] if image else columns
        self.references: np.ndarray

    def load(self, labelled: bool = True, device: torch.device | None = None) -> None:
        cohort = self._read()
        named = labelled and _has_any(cohort.table, self.endpoint.columns, "an outcome")
        cohort = self._with_splits(self._with_outcomes(cohort, named), labelled)
        cutoff = self._cutoff(["image", *self.modalities], labelled)
        cohort, late = self._with_index_studies(cohort, cutoff, labelled)
        self._require_patients(cohort)
        table, count = cohort.table.blanked(late), len(cohort)
        sources = self._sources(cohort, self.modalities, cutoff)
        inputs = sources.load(list(self.modalities), self.use, self.store, torch.device("cpu"))
        self.schemas = sources.schemas

        images = np.full(count, None)
        with problems.step():
            images = checked_images(table, self.image) if "image" in self.use else images
        if labelled:
            files, allowed = [[image] if image else [] for image in images], self.allow_shared_files
            forbid_shared_files(table, self.image, files, cohort.ids, allowed, copies=True)
        boxes = np.full((count, len(REGIONS), 4), np.nan, dtype=np.float32)
        if labelled and self.boxes:
            with problems.step():
                boxes = read_boxes(cohort.side_path(self.boxes), list(images))
        wanted = (labelled and bool(self.image)) or self.reads_reports
        reported = wanted and _has_any(table, self.texts, "a report")
        sections, references = self._reports(table, reported)
        studies = Studies(
            np.arange(count),
            cohort.outcomes.time,
            cohort.outcomes.event,
            inputs,
            patient=np.unique(cohort.ids, return_inverse=True)[1],
            images=images,
            boxes=boxes,
            sections=sections,
            store=self.store,
        )
        self.references = references[studies.presence.any(axis=1)]
        self._finish_loading(cohort, studies, labelled)

    def holdout(self) -> Split:
        """The user's split, or else 70% of patients to train, 10% to validate and 20% to test."""
        if self.split:
            return self._with_validation(super().holdout())
        tenth = self._draw_folds(self._for_drawing(np.arange(len(self.cohort))), 10)
        return Split("test", *map(np.flatnonzero, (tenth > 2, tenth == 2, tenth < 2)))

    def everyone(self) -> Split:
        return self._with_validation(super().everyone())

    def cross_validation(self) -> list[Split]:
        return [self._with_validation(split) for split in super().cross_validation()]

    def seen_in(self, split: Split) -> np.ndarray:
        return np.concatenate([split.train, split.validation])

    def _with_validation(self, split: Split) -> Split:
        if len(split.validation) or not len(split.train):
            return split
        held_out = self._draw_folds(self._for_drawing(split.train), 8, False)[split.train] == 0
        return replace(split, train=split.train[~held_out], validation=split.train[held_out])

    def _for_drawing(self, rows: np.ndarray) -> np.ndarray:
        """In an order that no id shapes, since these draws decide who trains the shared model."""
        if self.draws_by_id:
            return rows[np.argsort(self.cohort.ids[rows], kind="stable")]
        ordered = self.in_training_order(rows)
        return ordered.rows[np.argsort(np.isnan(ordered.time), kind="stable")]

    def _read(self) -> Cohort:
        if table := image_table(self.table, self.id, self.image):
            return Cohort.of(table, self.id)
        cohort = Cohort.read(self.table, self.id, unique=False)
        by_pattern = self.image in self.files and self.image not in cohort.table
        cohort = cohort.with_files(self.files, required=True)
        return one_image_a_row(cohort, self.image) if by_pattern else cohort

    def _reports(self, table: Table, wanted: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each report by section, and as the one text that generated reports are scored against."""
        sections = parts = texts(table, [column if wanted else None for column in self.texts])
        if not self.sections:
            parts = [list(split_report(*row)) for row in parts] if self.report else parts
            sorted_ = (sort_into_sections(first, second, self.lexicon) for first, second in parts)
            sections = [[report[name] for name in SECTIONS] for report in sorted_]
        references = [" ".join(" ".join(row).split()) for row in parts]
        sections = [[" ".join(text.split()) for text in row] for row in sections]
        return np.array(sections, dtype=object), np.array(references, dtype=object)

    def _with_index_studies(
        self, cohort: Cohort, cutoff: Cutoff, labelled: bool
    ) -> tuple[Cohort, np.ndarray]:
        """The cohort with one outcome for each patient, and the rows whose image came too late."""
        table, counted = cohort.table, ~np.isnan(cohort.outcomes.time)
        late = np.zeros(len(cohort), dtype=bool)
        if "image" in self.use and self.image in table:
            late = cutoff.late("image", table.filled(self.image), table, table)
        # Another hospital's table with one row a patient needs no such column.
        several = pd.Index(cohort.ids).has_duplicates
        if self.index and (several or self.index in table) and labelled and counted.any():
            with problems.step():
                counted = marked_studies(cohort, self.index, counted)
        # A row with no input is left out, and must not take the patient's outcome with it.
        filled = [table.filled(column) for column in self._inputs if column in table]
        usable = ~late & np.any(filled, axis=0)
        candidates = np.concatenate([np.flatnonzero(counted & part) for part in (usable, ~usable)])
        counted[candidates] = ~pd.Index(cohort.ids[candidates]).duplicated()
        warn_of_uncounted_events(cohort, counted)
        indexed = replace(cohort, outcomes=cohort.outcomes.only(counted))
        indexed = self._from_landmark(indexed, labelled)
        return indexed, late[cohort.among(indexed.ids)]


def _has_any(table: Table, columns: Sequence[str | None], what: str) -> bool:
    """A table may lack all the columns of a task, which a misspelled name must not pass for."""
    named = list(filter(None, columns))
    found = any(column in table for column in named)
    if named and not found:
        lack = f"has no column '{named[0]}', so no study has {what}."
        caution(f"{table.path} {lack} {suggestion(named[0], table.header)}", f"The table {lack}")
    return found
