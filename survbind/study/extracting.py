"""`extract`: raw files and texts into the feature store, and nothing else."""

import logging
from contextlib import ExitStack, suppress
from pathlib import Path

import torch

from survbind.data import CohortDataModule
from survbind.data.modalities import Context, RawFiles, Text
from survbind.data.modalities.text import read_documents
from survbind.encoders.sections import split_sections
from survbind.errors import InputError
from survbind.extraction.job import Outcome
from survbind.io.tables import Table
from survbind.study.config import Config
from survbind.study.layers import Tree
from survbind.study.spreading import own_devices, workers

log = logging.getLogger(__name__)

_TEXTS_IN_MEMORY = 4096


def extract(config: Config) -> dict[str, dict[str, int]]:
    """Fill the store for every patient of the table. All modalities finish before any error.

    Returns:
        For each modality that has an encoder, how many of its distinct inputs were `stored`
        before, were `extracted` now, are `empty`, or are `unreadable` and allowed to be.
    """
    data = config.data()
    if not isinstance(data, CohortDataModule):
        log.warning(
            "There is nothing to extract ahead of training: a radiograph's features are pooled "
            "in the boxes of a detector that `fit` trains, and `fit` stores them then."
        )
        return {}
    tables = data.tables_to_encode()
    if not tables:
        log.warning("There is nothing to extract: no modality in use has an encoder.")
    earlier = {entry for name in tables for entry in (data.store.root / name).glob("*/*.h5")}
    counts, problems = {}, []
    device, *others = own_devices(config)
    has_raw_files = any(isinstance(data.modalities[name], RawFiles) for name in tables)
    with workers(store_raw_files, config.tree()["data"], others if has_raw_files else []):
        for name, table in tables.items():
            modality, context = data.modalities[name], Context(name, data.store, device)
            try:
                if isinstance(modality, RawFiles):
                    outcome = modality.store_files(table, context)
                    modality.report_failures(table, outcome, name)
                    counts[name] = _counts(outcome, earlier)
                elif isinstance(modality, Text):
                    entries = _store_texts(modality, table, context)
                    counts[name] = _tally(len(entries & earlier), len(entries - earlier))
            except InputError as error:
                problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return counts


def store_raw_files(settings: Tree, device: torch.device) -> None:
    """What the process of each further device does."""
    data = Config.parse("extract", layers=[{"data": settings}]).data()
    assert isinstance(data, CohortDataModule)
    for name, table in data.tables_to_encode().items():
        if isinstance(modality := data.modalities[name], RawFiles):
            modality.store_files(table, Context(name, data.store, device))


def _store_texts(modality: Text, table: Table, context: Context) -> set[Path]:
    documents = read_documents(table, modality.column)
    if not (texts := list(dict.fromkeys(text for own in documents for text in own))):
        return set()
    key, entries = modality.encoder.key(), set()
    # Texts are quick, so one process encodes them and any others then find them stored.
    with ExitStack() as turn:
        with suppress(OSError):  # if there is anything to write, that will say what is wrong
            turn.enter_context(context.store.lock(context.name, key))
        for start in range(0, len(texts), _TEXTS_IN_MEMORY):
            part = texts[start : start + _TEXTS_IN_MEMORY]
            sections = {text: split_sections(text, modality.keywords) for text in part}
            modality.vectors(sections, {}, context)
            entries |= {context.store.entry(context.name, key, own) for own in sections.values()}
    return entries


def _counts(outcome: Outcome, earlier: set[Path]) -> dict[str, int]:
    filled = outcome.entries.keys() - outcome.empty
    stored = sum(outcome.entries[path] in earlier for path in filled - outcome.extracted)
    return _tally(stored, len(filled) - stored, len(outcome.empty), len(outcome.failures))


def _tally(stored: int, extracted: int, empty: int = 0, unreadable: int = 0) -> dict[str, int]:
    return {"stored": stored, "extracted": extracted, "empty": empty, "unreadable": unreadable}
