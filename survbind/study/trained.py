"""A trained model, and its `model/` folder: safetensors and JSON, with no patient's data."""

from __future__ import annotations

import hashlib
import json
import pickle
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from survbind.data.modalities import Schema
from survbind.errors import InputError
from survbind.io.atomic import atomic_path, write_json
from survbind.models.baselines.cox import CoxBaseline, plain_baselines
from survbind.models.trainable import TrainableModel
from survbind.study.inert import inert_config
from survbind.study.layers import Tree

FORMAT_VERSION = 1
MANIFEST = "model.json"
MANIFEST_KEY = "survbind_manifest"  # makes any checkpoint enough to predict from
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    KeyError,
    RuntimeError,
    SafetensorError,
    pickle.UnpicklingError,
)


@dataclass
class TrainedFold:
    name: str
    model: TrainableModel
    trained_on: list[str]
    baselines: dict[str, CoxBaseline] = field(default_factory=dict)


@dataclass
class Trained:
    """One model from `fit`, or one for each fold from `crossval`.

    Args:
        settings: The `data` and `model` parts of the config, without the training table's paths.
        table_hash: Recognises the training table.
        follow_up: The longest time in training, rounded. Survival beyond it is extrapolated.
    """

    settings: Tree
    schemas: dict[str, Schema]
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    table_hash: str = ""
    follow_up: float = 0.0
    folds: list[TrainedFold] = field(default_factory=list)

    def hash(self, content: bytes) -> str:
        return hashlib.sha256(self.salt.encode() + content).hexdigest()[:20]

    def was_trained_on(self, table: Path) -> bool:
        return table.is_file() and self.hash(table.read_bytes()) == self.table_hash

    def hash_ids(self, ids: Iterable[str]) -> list[str]:
        return [self.hash(id_.encode()) for id_ in ids]

    def saw(self, ids: Iterable[str]) -> np.ndarray:
        """Whether each patient's (row) id was among each fold's (column) training patients."""
        hashes = self.hash_ids(ids)
        return np.stack([np.isin(hashes, fold.trained_on) for fold in self.folds], axis=1)

    def manifest(self, folds: list[TrainedFold]) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "schemas": self.schemas,
            "salt": self.salt,
            "table_hash": self.table_hash,
            "follow_up": self.follow_up,
            "folds": [
                {
                    "name": fold.name,
                    **fold.model.description(),
                    "trained_on": sorted(fold.trained_on),
                }
                for fold in folds
            ],
        }

    def save(self, folder: Path) -> None:
        for position, fold in enumerate(self.folds):
            parts = {
                "weights": fold.model.shareable_state(),
                "baselines": nn.ModuleDict(fold.baselines).state_dict(),
            }
            for part, state in parts.items():
                # Copies, since safetensors refuses weights that share memory.
                copies = {k: v.cpu().contiguous().clone() for k, v in state.items()}
                with atomic_path(folder / f"{part}-{position}.safetensors") as scratch:
                    scratch.write_bytes(save(copies))
        write_json(folder / MANIFEST, self.manifest(self.folds))

    @classmethod
    def load(cls, folder: Path) -> Trained:
        try:
            manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
            states = (load_file(folder / f"weights-{position}.safetensors") for position in count())
            trained = cls._restore(manifest, states, folder)
            for position, fold in enumerate(trained.folds):
                fold.baselines = plain_baselines(fold.model.layout) if fold.model.layout else {}
                state = load_file(folder / f"baselines-{position}.safetensors")
                nn.ModuleDict(fold.baselines).load_state_dict(state)
        except _DAMAGE as error:
            raise InputError(f"{folder} is not a whole model ({error}). Copy it again.") from error
        return trained

    @classmethod
    def load_checkpoint(cls, path: Path) -> Trained:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            return cls._restore(checkpoint[MANIFEST_KEY], [checkpoint["state_dict"]], path)
        except _DAMAGE as error:
            raise InputError(
                f"{path} is not a checkpoint that survbind wrote. Check the path."
            ) from error

    @classmethod
    def _restore(
        cls, manifest: dict[str, Any], states: Iterable[dict[str, Tensor]], source: Path
    ) -> Trained:
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{source} has format version {version}, and this survbind reads up to "
                f"{FORMAT_VERSION}. Upgrade survbind."
            )
        trained = cls(
            *(manifest[key] for key in ("settings", "schemas", "salt", "table_hash", "follow_up"))
        )
        config = inert_config(trained.settings, source)
        for entry, state in zip(manifest["folds"], states, strict=False):
            model = config.model()
            model.restore(entry, state)
            trained.folds.append(TrainedFold(entry["name"], model, entry["trained_on"]))
        return trained


def model_folder_of(run: str | Path) -> Path:
    """The `model/` folder of a run directory, or that folder itself."""
    run = Path(run).expanduser()
    folder = run if (run / MANIFEST).is_file() else run / "model"
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{run} holds no model. Give the directory of a finished fit or crossval.")
    return folder
