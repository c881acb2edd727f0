"""Who trained a run's models. It names patients, so it stays in the private part of the run."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.io.atomic import write_text

ROSTER = "roster.json"


@dataclass
class Roster:
    """The patients of each fold's model, or of the one model of `fit`.

    Args:
        table_hash: Recognises the training table.
        trained_on: For each model, the ids that it learned from, in the order of its training.
        validated_on: For each model, the ids of its validation split.
        signatures: For the outcome and each input, every id's values. They tell a patient from
            somebody else with the same id.
        salt: In a run of format 1, which has only `trained_on`, the salt of its hashed ids.
    """

    table_hash: str
    trained_on: list[list[str]] = field(default_factory=list)
    validated_on: list[list[str]] = field(default_factory=list)
    signatures: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    salt: str = ""

    @classmethod
    def of(cls, data: TableDataModule, splits: Iterable[Split]) -> Roster:
        roster, ids = cls(_digest(data.table.read_bytes())), data.cohort.ids
        for split in splits:
            seen = ids[data.in_training_order(data.seen_in(split)).rows]
            roster.trained_on.append(list(dict.fromkeys(seen)))
            roster.validated_on.append(sorted(set(ids[split.validation])))
        for kind, values in data.patients.signatures().items():
            own = roster.signatures[kind] = {}
            for id_, value in zip(ids[values != ""], values[values != ""], strict=True):
                own.setdefault(id_, []).append(value)
        return roster

    @classmethod
    def read(cls, folder: Path) -> Roster:
        try:
            return cls(**json.loads((folder / ROSTER).read_text("utf-8")))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{folder / ROSTER} is damaged ({error}). Copy it again.") from error

    def write(self, folder: Path) -> None:
        write_text(folder / ROSTER, json.dumps(vars(self)))

    def only(self, models: slice) -> Roster:
        """That of some of the models."""
        return replace(
            self, trained_on=self.trained_on[models], validated_on=self.validated_on[models]
        )

    @property
    def is_crossval(self) -> bool:
        return len(self.trained_on) > 1

    def is_training_table(self, table: Path) -> bool:
        return (
            table.is_file() and _digest(self.salt.encode() + table.read_bytes()) == self.table_hash
        )

    def saw(self, ids: Iterable[str]) -> np.ndarray:
        """Whether each id (row) was among each model's (column) training patients."""
        keys = pd.Index([_digest((self.salt + id_).encode()) if self.salt else id_ for id_ in ids])
        return np.stack([keys.isin(own) for own in self.trained_on], axis=1)

    def training_rows(self, position: int, ids: np.ndarray) -> np.ndarray:
        """Where one model's training patients are among `ids`, in the order of its training."""
        rows = np.flatnonzero(self.saw(ids)[:, position])
        if len(set(ids[rows])) != len(self.trained_on[position]):
            raise InputError(
                "The validation split needs every training patient. Remove --data.use."
            )
        rank = (
            ids[rows]
            if self.salt
            else pd.Index(self.trained_on[position]).get_indexer(pd.Index(ids[rows]))
        )
        return rows[np.argsort(rank, kind="stable")]

    def recognised(self, data: TableDataModule) -> np.ndarray:
        """The rows of patients who were in training.

        Two hospitals can use the same ids. So the shared ids count only if their outcomes, or one
        of their inputs, agree with training's far more often than by chance.
        """
        ids = data.cohort.ids
        shared = self.saw(ids).sum(axis=1) > 0
        if data.is_training_table:
            return shared
        for kind, values in data.patients.signatures().items():
            known = self.signatures.get(kind, {})
            holders = Counter(value for own in known.values() for value in own)
            pairs = zip(ids[shared], values[shared], strict=True)
            compared = [(value, known[id_]) for id_, value in pairs if value and id_ in known]
            agreeing = sum(value in own for value, own in compared)
            by_chance = sum(holders[value] / len(known) for value, _ in compared)
            if agreeing - by_chance > max(len(compared) - by_chance, 1) / 2:
                return shared
        return np.zeros(len(ids), dtype=bool)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
