"""The data module of a table with one row a chest X-ray study."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from survbind.data.base import TableDataModule
from survbind.data.chest.boxes import read_boxes
from survbind.data.chest.studies import Studies
from survbind.data.cohort import Cohort
from survbind.data.loading import Sources
from survbind.data.modalities import Columns
from survbind.data.modalities.base import listed_files
from survbind.data.modalities.text import read_documents
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.io.radiographs import read_radiograph
from survbind.io.tables import Table
from survbind.radiology.regions import REGIONS, SECTIONS
from survbind.radiology.sections import DEFAULT_LEXICON, sort_into_sections, split_report

log = logging.getLogger(__name__)

_IMAGE_SUFFIXES = (".dcm", ".dicom", ".png", ".jpg", ".jpeg")


class ChestXrayDataModule(TableDataModule):
    """Frontal chest radiographs, with any of boxes, reports, clinical values and outcomes.

    Args:
        table: One row a study. To predict, it may be one image, or a folder of them.
        image: The column that names each study's DICOM, PNG or JPEG file.
        findings: The column of free-text findings.
        impression: The column of impressions.
        report: In place of those two, a column that holds the whole report or names its file.
        sections: In place of those, a column for any of lungs, pleura, heart, bones, impression.
        lexicon: Words that place a sentence in lungs, pleura, heart or bones, in place of ours.
        numeric: Clinical columns of numbers.
        categorical: Clinical columns of categories.
        boxes: A CSV of boxes, or a Chest ImaGenome folder. Relative to the table.
        index: A column that is 1 in the study from which a patient's time counts. The default is
            the patient's first row with an outcome.
        use: Any of `image` and `clinical`. The default is both.
    """

    patients: Studies

    def __init__(
        self,
        table: str | Path | None = None,
        image: str = "image",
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
        self.image, self.boxes, self.index = image, boxes, index
        self.report, self.sections = report, sections
        self.free_text = [findings, impression]
        self.lexicon = {**DEFAULT_LEXICON, **(lexicon or {})}
        self.clinical = (
            {"clinical": Columns(numeric, categorical)} if numeric or categorical else {}
        )
        self.references: np.ndarray

    def load(self, labelled: bool = True, device: torch.device | None = None) -> None:
        cohort = self._with_splits(self._read())
        table, count = cohort.table, len(cohort)
        sources = Sources(cohort, self.clinical, self.schemas, [self.id, self.time, self.event])
        inputs = sources.load(list(self.clinical), self.use, self.store, torch.device("cpu"))
        self.schemas = sources.schemas

        images = self._images(table) if "image" in self.use else np.full(count, None)
        boxes = np.full((count, len(REGIONS), 4), np.nan, dtype=np.float32)
        if labelled and self.boxes:
            boxes = read_boxes(cohort.side_path(self.boxes), list(images))
        sections, references = self._reports(table if labelled else replace(table, header=[]))
        time, event = self._index_outcomes(cohort, labelled)
        studies = Studies(
            np.arange(count),
            time,
            event,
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
        tenth = self._draw_folds(np.arange(len(self.cohort)), 10)
        return Split("test", *map(np.flatnonzero, (tenth > 2, tenth == 2, tenth < 2)))

    def cross_validation(self) -> list[Split]:
        return [self._with_validation(split) for split in super().cross_validation()]

    def seen_in(self, split: Split) -> np.ndarray:
        return np.concatenate([split.train, split.validation])

    def _with_validation(self, split: Split) -> Split:
        if len(split.validation) or not len(split.train):
            return split
        held_out = self._draw_folds(split.train, 8, by_group=False) == 0
        return replace(split, train=split.train[~held_out], validation=split.train[held_out])

    def _read(self) -> Cohort:
        path = self.table
        if not (path.is_dir() or path.suffix.lower() in _IMAGE_SUFFIXES):
            return Cohort.read(path, self.id, unique=False)
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        files = [file for file in files if file.suffix.lower() in _IMAGE_SUFFIXES]
        if not files:
            raise InputError(f"{path} holds no {', '.join(_IMAGE_SUFFIXES)} file. Give a table.")
        cells = np.array([[file.name, file.name] for file in files], dtype=object)
        table = Table(files[0], [self.id, self.image], cells, np.arange(1, len(files) + 1))
        return Cohort(table, self.id, [], frozenset(cells[:, 0]))

    def _images(self, table: Table) -> np.ndarray:
        """Each row's image, read in full now so that a bad one cannot end a long run."""
        files = listed_files(table, self.image)
        if (several := np.array([len(listed) > 1 for listed in files])).any():
            table.refuse(several, self.image, "names several images", "Give each its own row.")

        def checked(row: int) -> Path | None:
            try:
                for file in files[row]:
                    read_radiograph(file, 32)
            except InputError as error:
                raise InputError(f"{table.place(row, self.image)}: {error}") from error
            return next(iter(files[row]), None)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.array(list(pool.map(checked, range(len(table)))), dtype=object)

    def _reports(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each report by section, and as the one text that generated reports are scored against."""
        if self.sections:
            parts = _texts(table, [self.sections.get(name) for name in SECTIONS])
            sections = parts
        else:
            parts = _texts(table, [self.report] if self.report else self.free_text)
            parts = [list(split_report(*row)) for row in parts] if self.report else parts
            sorted_ = (sort_into_sections(first, second, self.lexicon) for first, second in parts)
            sections = [[report[name] for name in SECTIONS] for report in sorted_]
        references = [" ".join(" ".join(row).split()) for row in parts]
        sections = [[" ".join(text.split()) for text in row] for row in sections]
        return np.array(sections, dtype=object), np.array(references, dtype=object)

    def _index_outcomes(self, cohort: Cohort, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
        named = [column for column in (self.time, self.event) if column in cohort.table and column]
        time, event = self._outcomes(cohort, required=labelled and bool(named))
        counted = ~np.isnan(time)
        if self.index and labelled and counted.any():
            counted &= np.isin(cohort.table.labels(self.index), ["1", "true", "yes"])
        counted[counted] = ~pd.Index(cohort.ids[counted]).duplicated()
        return np.where(counted, time, np.nan), event & counted


def _texts(table: Table, columns: list[str | None]) -> list[list[str]]:
    """Each row's text in each column. A table may lack all of the columns, but not only some."""
    if not any(column in table for column in columns if column):
        return [[""] * len(columns) for _ in range(len(table))]
    by_column = [read_documents(table, c) if c else [[""]] * len(table) for c in columns]
    return [["\n".join(documents) for documents in row] for row in zip(*by_column, strict=True)]
