"""Trained models, and the folders that keep them as safetensors and JSON."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from survbind.data.modalities import Schema
from survbind.errors import InputError
from survbind.io.atomic import atomic_path, write_json
from survbind.models.baselines.cox import CoxBaseline, plain_baselines
from survbind.models.trainable import TrainableModel
from survbind.study import migration
from survbind.study.config import Config
from survbind.study.inert import inert_config
from survbind.study.layers import Tree
from survbind.study.migration import State
from survbind.study.redaction import with_bare_names
from survbind.study.roster import ROSTER, Roster

FORMAT_VERSION = 2
MANIFEST = "model.json"
MANIFEST_KEY = "survbind_manifest"  # makes any checkpoint enough to predict from
PRIVATE = "private"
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
    baselines: dict[str, CoxBaseline] = field(default_factory=dict)

    @property
    def clinical(self) -> list[str]:
        """The modalities of its clinical baseline."""
        baseline = self.baselines.get("cox_clinical")
        return baseline.linear.modalities if baseline else []


@dataclass
class Trained:
    """A model, or those of several folds. New patients get their mean.

    Args:
        settings: The `data` and `model` parts of the config, without the training table's paths.
        schemas: What each modality was in training.
        follow_up: About the longest time in training. Survival beyond it is extrapolated.
    """

    settings: Tree
    schemas: dict[str, Schema]
    follow_up: float = 0.0
    folds: list[TrainedFold] = field(default_factory=list)

    def manifest(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "schemas": self.schemas,
            "follow_up": self.follow_up,
            "folds": [
                {"name": fold.name, "clinical": fold.clinical, **fold.model.description()}
                for fold in self.folds
            ],
        }

    def save(self, folder: Path, shareable: bool) -> None:
        """Write a model folder. A `shareable` one names no path, and has only what predicts."""
        for position, fold in enumerate(self.folds):
            parts = {
                "weights": fold.model.shareable_state() if shareable else fold.model.state_dict(),
                "baselines": nn.ModuleDict(fold.baselines).state_dict(),
            }
            for part, state in parts.items():
                # Copies, since safetensors refuses weights that share memory.
                copies = {k: v.cpu().contiguous().clone() for k, v in state.items()}
                with atomic_path(folder / f"{part}-{position}.safetensors") as scratch:
                    scratch.write_bytes(save(copies))
        manifest = self.manifest()
        write_json(folder / MANIFEST, with_bare_names(manifest) if shareable else manifest)


class Stored:
    """A model folder or a checkpoint, of any format so far. Only `load` reads the weights.

    Args:
        source: The folder, or the checkpoint's file.
    """

    def __init__(self, source: Path) -> None:
        self.source, self._is_folder = source, source.is_dir()
        with self._reading():
            if self._is_folder:
                manifest = json.loads((source / MANIFEST).read_text("utf-8"))
            else:
                checkpoint = torch.load(source, map_location="cpu", weights_only=True)
                manifest, self._state = checkpoint[MANIFEST_KEY], checkpoint["state_dict"]
            self.version: int = manifest["format_version"]
            if self.version > FORMAT_VERSION:
                raise InputError(
                    f"{source} has format version {self.version}, and this survbind reads up to "
                    f"{FORMAT_VERSION}. Upgrade survbind."
                )
            self._manifest = migration.upgraded_manifest(manifest) if self.version < 2 else manifest
            self.settings: Tree = manifest["settings"]
            self.config = inert_config(self.settings, source)
            self.roster = self._roster()

    def load(self, config: Config | None = None) -> Trained:
        """The models, built by `config` if that is to stand in for their own."""
        with self._reading():
            manifest, states = self._manifest, []
            trained = Trained(self.settings, manifest["schemas"], manifest["follow_up"])
            for position, entry in enumerate(manifest["folds"]):
                fold = TrainedFold(entry["name"], (config or self.config).model())
                states.append(self._weights(f"weights-{position}"))
                fold.model.restore(entry, states[-1])
                if self._is_folder and fold.model.layout:
                    fold.baselines = plain_baselines(fold.model.layout, entry["clinical"])
                    state = self._weights(f"baselines-{position}")
                    nn.ModuleDict(fold.baselines).load_state_dict(state)
                trained.folds.append(fold)
            if self.version < 2:
                trained.schemas = migration.upgraded_schemas(trained.schemas, states)
        return trained

    def _roster(self) -> Roster | None:
        if "roster" in self._manifest:
            return Roster(**self._manifest["roster"])
        return Roster.read(self.source) if (self.source / ROSTER).is_file() else None

    def _weights(self, name: str) -> State:
        state = load_file(self.source / f"{name}.safetensors") if self._is_folder else self._state
        return migration.upgraded_state(state) if self.version < 2 else state

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            problem = f"is not a whole model ({error}). Copy it again."
            if not self._is_folder:
                problem = "is not a checkpoint that survbind wrote. Check the path."
            raise InputError(f"{self.source} {problem}") from error


def stored_in(run: str | Path) -> tuple[Stored, Stored]:
    """The model of a run, and the models that it scored with, which come with their roster.

    Where there is no private part, as for a copy of `model/`, the two are the same.
    """
    model = Stored(model_folder_of(run))
    folder = model.source.parent / PRIVATE
    if model.version < 2 or model.source.name != "model" or not (folder / MANIFEST).is_file():
        return model, model
    private = Stored(folder)
    if model.source == Path(run).expanduser():  # named on its own, it borrows only encoders' paths
        private.roster = None
    return model, private


def model_folder_of(run: str | Path) -> Path:
    """The `model/` folder of a run directory, or that folder itself."""
    run = Path(run).expanduser()
    folder = run if (run / MANIFEST).is_file() else run / "model"
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{run} holds no model. Give the directory of a finished fit or crossval.")
    return folder
