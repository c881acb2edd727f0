"""What modalities of raw files share: they become ready features by way of the store."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from survbind.cautions import caution
from survbind.data.modalities.base import Context, Schema, listed_files
from survbind.data.modalities.features import Features
from survbind.data.patients import Side
from survbind.errors import InputError
from survbind.extraction.base import Extractor
from survbind.extraction.entries import Entries
from survbind.extraction.job import Job, Outcome
from survbind.io.features import SUFFIXES, read_coords
from survbind.io.tables import Table

Unreadable = Literal["error", "missing"]


class RawFiles(Features):
    """Inputs that an extractor turns into bags. A column of ready feature files is used as it is.

    Args:
        column: Names each patient's files or folders, separated by `;`. They form one bag.
        extractor: Cuts them up, and encodes the pieces.
        unreadable: `missing` goes on without a file that cannot be read, where `error` stops.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    encodes = True

    def __init__(
        self,
        column: str,
        extractor: Extractor,
        unreadable: Unreadable = "error",
        table: str | None = None,
        side: Side | None = None,
        hub: bool = False,
    ) -> None:
        super().__init__(column, table, side, hub)
        self.extractor = extractor
        self.unreadable = unreadable

    def check(self, table: Table, schema: Schema) -> np.ndarray:
        return np.array([bool(paths) for paths in self.sources(table)])

    def inspect_file(self, path: Path) -> None:
        if _is_ready(path):
            super().inspect_file(path)
        else:
            self.extractor.inspect(path)

    def sources(self, table: Table) -> list[list[Path]]:
        """What each cell names: raw inputs in all of them, or else ready features in all."""
        listed = listed_files(table, self.column, folders=True)
        ready = np.array([any(map(_is_ready, paths)) for paths in listed])
        raw = np.array([not all(map(_is_ready, paths)) for paths in listed])
        if ready.any() and raw.any():
            kinds = ["ready features", "raw files"]
            fewer, (odd, usual) = (ready, kinds) if ready.sum() <= raw.sum() else (raw, kinds[::-1])
            table.refuse(
                fewer,
                self.column,
                f"names {odd} in a column that also has {usual}",
                "They may come from different encoders, so give one kind alone.",
            )
        return listed

    def feature_files(self, table: Table, schema: Schema, context: Context) -> list[list[Path]]:
        listed = self.sources(table)
        if not _names_raw_files(listed):
            if "encoder" in schema:
                self._require_our_features(table, listed, schema, context.name)
            return listed
        encoder = self._entries(context).encoder
        if schema and "encoder" not in schema and schema.get("named_encoder") != encoder:
            raise InputError(
                f"The model was trained on ready features of '{context.name}', which this encoder "
                "did not make. Extract the new files with the same tool, and name its output."
            )
        if schema.setdefault("encoder", encoder) != encoder:
            raise InputError(
                f"The encoder of '{context.name}' does not have the weights and settings that it "
                "had in training. Use the same ones, or train again."
            )
        outcome = self.store_files(table, context)
        self.report_failures(table, outcome, context.name)
        return [[outcome.entries[p] for p in paths if p in outcome.entries] for paths in listed]

    def store_files(self, table: Table, context: Context) -> Outcome:
        """Extract whatever the store lacks, beside any other process that is doing so."""
        if not _names_raw_files(listed := self.sources(table)):
            return Outcome()
        paths = (path for own in listed for path in own)
        outcome = Job(self.extractor, self._entries(context), context.device).run(paths)
        for row, own in enumerate(listed):
            for path in sorted(outcome.empty.intersection(own)):
                place = table.place(row, self.column)
                caution(
                    f"{place}: {path} shows no tissue, so it counts as missing.",
                    f"Some files of '{context.name}' show no tissue, so they count as missing.",
                )
        return outcome

    def report_failures(self, table: Table, outcome: Outcome, name: str) -> None:
        """Raise for all the bad files at once, unless they are to count as missing."""
        if not outcome.failures:
            return
        lines = "".join(
            f"\n  {table.place(row, self.column)}: {outcome.failures[path]}"
            for row, paths in enumerate(self.sources(table))
            for path in paths
            if path in outcome.failures
        )
        total = len(outcome.failures) + len(outcome.entries)
        summary = f"{len(outcome.failures)} of the {total} inputs of '{name}' could not be read"
        if self.unreadable == "error":
            raise InputError(
                f"{summary}:{lines}\nThe others are in the feature store. Mend these, empty their "
                f"cells, or go on without them: --data.modalities.{name}.unreadable missing"
            )
        summary += ", and so count as missing"
        caution(f"{summary}:{lines}", f"{summary}.")

    def _entries(self, context: Context) -> Entries:
        return Entries(context.store, context.name, self.extractor)

    def _require_our_features(
        self, table: Table, listed: list[list[Path]], schema: Schema, name: str
    ) -> None:
        for row, paths in enumerate(listed):
            for path in paths:
                with suppress(OSError):  # reading its vectors will say what is wrong
                    if read_coords(path)[1].get("encoder") != schema["encoder"]:
                        raise InputError(
                            f"{table.place(row, self.column)}: {path} was not made by the encoder "
                            f"that '{name}' was trained with. Name the raw file in its place."
                        )


def _is_ready(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _names_raw_files(listed: list[list[Path]]) -> bool:
    return any(not _is_ready(path) for paths in listed for path in paths)
