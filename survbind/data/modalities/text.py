"""Reports and notes."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer
from tqdm.auto import tqdm

from survbind import problems
from survbind.data.bags import Bags
from survbind.data.modalities.base import Context, Modality, Schema, listed_files
from survbind.data.patients import Input, Side
from survbind.encoders import TextEncoder, TransformersText
from survbind.encoders.sections import DEFAULT_KEYWORDS, split_sections
from survbind.errors import InputError
from survbind.io.paths import paths_in
from survbind.io.reports import FEWEST_WORDS, MAX_CHARACTERS, OTHER_FORMATS, SUFFIXES, read_report
from survbind.io.tables import MISSING_VALUE, Table

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(
    rf"[^\n]*\S({'|'.join(map(re.escape, SUFFIXES + OTHER_FORMATS))})[\s;\"]*", re.I
)
_DOCUMENTS_PER_WRITE = 128
_LONGEST_PATH = 4096


class Text(Modality):
    """Free text, which becomes one vector for each section.

    Args:
        column: Holds each patient's text, or names their text or PDF files, separated by `;`.
        encoder: The frozen model. The default is MiniLM.
        keywords: Headings at which a report is cut into sections.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    encodes = True

    def __init__(
        self,
        column: str,
        encoder: TextEncoder | None = None,
        keywords: Sequence[str] = DEFAULT_KEYWORDS,
        table: str | None = None,
        side: Side | None = None,
        hub: bool = False,
    ) -> None:
        super().__init__(table, side, hub)
        self.column = column
        self.encoder = encoder or TransformersText(max_tokens=256)
        self.keywords = keywords

    def columns(self, header: list[str], schema: Schema) -> list[str]:
        return [self.column]

    def check(self, table: Table, schema: Schema) -> np.ndarray:
        return np.array([bool(documents) for documents in read_documents(table, self.column)])

    def load(self, table: Table, schema: Schema, context: Context) -> Input:
        documents = read_documents(table, self.column)
        sections = {text: split_sections(text, self.keywords) for own in documents for text in own}
        vectors = self.vectors(sections, schema, context) if sections else {}
        schema.setdefault("width", next((bag.shape[1] for bag in vectors.values()), 1))
        bags = [
            np.concatenate([vectors[text] for text in own]) if own else None for own in documents
        ]
        words = count_terms(["\n".join(own) for own in documents])
        return Input(Bags.gather(bags, schema["width"]), words, self.side, self.hub)

    def vectors(
        self, sections: dict[str, list[str]], schema: Schema, context: Context
    ) -> dict[str, np.ndarray]:
        """Each text's bag, given its sections: from the store, or else encoded into it."""
        key = self.encoder.key()
        if schema.setdefault("encoder", key) != key:
            raise InputError(
                f"'{self.encoder.model}' does not have the weights and settings that encoded "
                f"'{context.name}' in training. Use the same encoder, or train again."
            )
        entries = {text: context.store.entry(context.name, key, s) for text, s in sections.items()}
        stored = {text: context.store.read(entry) for text, entry in entries.items()}
        vectors = {text: bag for text, bag in stored.items() if bag is not None}
        new = [text for text in entries if text not in vectors]
        log.info(
            "%s: %d texts in the feature store, %d to encode.", context.name, len(vectors), len(new)
        )
        if not new:
            return vectors

        model = self.encoder.load(context.device)
        batch_tokens = 2048 if context.device.type == "cpu" else 32768
        with tqdm(total=len(new), desc=context.name, unit="text", disable=None) as progress:
            for start in range(0, len(new), _DOCUMENTS_PER_WRITE):
                texts = new[start : start + _DOCUMENTS_PER_WRITE]
                bags = model.encode([sections[text] for text in texts], batch_tokens)
                for text, bag in zip(texts, bags, strict=True):
                    context.store.write(entries[text], bag)
                    vectors[text] = bag
                progress.update(len(texts))
        return vectors


def read_documents(table: Table, column: str, limit: int = MAX_CHARACTERS) -> list[list[str]]:
    """Each row's texts: those of the files that its cell names, or else the cell itself."""
    cells = table.text(column, MISSING_VALUE)
    names_files = np.array([_names_files(cell, table.path.parent) for cell in cells])
    if 2 * names_files.sum() > (cells != "").sum():
        short = np.array([0 < len(cell.split()) < FEWEST_WORDS for cell in cells])
        table.forbid(
            short & ~names_files,
            column,
            "names no file that exists, as the other cells do, and is too short for a report",
            "Correct it, or empty the cell if there is no report.",
        )
    documents = []
    for row, files in enumerate(listed_files(table, column, names_files)):
        texts = [] if names_files[row] else [cells[row]]
        for file in files:
            try:
                texts.append(read_report(file))
            except (InputError, OSError) as error:
                problems.report(f"{table.place(row, column)}: {error}")
        documents.append([normalize("NFC", text) for text in texts if text.strip()])
    table.forbid(
        np.array([any(len(text) > limit for text in own) for own in documents]),
        column,
        f"is a text of over {limit:,} characters, the limit for one report",
        "Check that it is one patient's, and that every quote in the table is closed.",
    )
    return documents


def count_terms(texts: list[str]) -> csr_array:
    """Counts of hashed words: there is no vocabulary to fit, or to leak."""
    hasher = HashingVectorizer(
        n_features=2**20,
        token_pattern=r"\w+",
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return csr_array(hasher.transform(texts))


def _names_files(cell: str, folder: Path) -> bool:
    first = paths_in(cell[:_LONGEST_PATH], folder)[:1]
    return bool(_FILE_NAME.fullmatch(cell)) or any(map(os.path.isfile, first))
