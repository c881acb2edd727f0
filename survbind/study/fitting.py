"""Training one model on one split, as `fit`, `crossval` and `compare` all do."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import seed_everything
from lightning.pytorch.loggers import Logger

from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.models import MRANet
from survbind.models.trainable import IDENTITY_KEY, Session, snapshot_of
from survbind.study.checkpoints import Snapshots
from survbind.study.config import Config
from survbind.study.identity import WEIGHTS_KEYS
from survbind.study.layers import Tree
from survbind.study.redaction import model_settings
from survbind.study.trained import MANIFEST_KEY, Trained, TrainedFold, model_folder_of

log = logging.getLogger(__name__)


@dataclass
class Fitter:
    """Trains into `folder/checkpoints`, and goes on from any there that have its `identity`."""

    config: Config
    data: TableDataModule
    trained: Trained
    folder: Path
    identity: str
    device: torch.device

    def fit(self, split: Split, name: str, logger: Logger | None = None) -> TrainedFold:
        config, data = self.config, self.data
        # Seeded anew, so that no fold depends on what happened in another.
        seed_everything(config["seed_everything"], verbose=False)
        data.current = split
        seen = set(data.cohort.ids[data.seen_in(split)])
        fold = TrainedFold(split.name, config.model(), self.trained.hash_ids(seen))
        if isinstance(fold.model, MRANet) and fold.model.detector_run:
            fold.model.adopt_detector(self._earlier_detector(fold.model.detector_run, split))

        def stamp() -> dict[str, Any]:
            return {MANIFEST_KEY: self.trained.manifest([fold]), IDENTITY_KEY: self.identity}

        checkpoint = self.folder / "checkpoints" / f"{name}.ckpt"
        new_trainer = partial(
            config.trainer,
            callbacks=[Snapshots(snapshot_of(checkpoint), config["checkpoint_every"], stamp)],
            logger=logger or False,
            default_root_dir=self.folder,
        )
        given = Path(config["ckpt_path"]) if config["ckpt_path"] else None
        session = Session(new_trainer, self.device, checkpoint, given, self.identity)
        fold.model.train_on(data, session)
        snapshot_of(checkpoint).unlink(missing_ok=True)
        fold.model.to(self.device)
        return fold

    def _earlier_detector(self, run: str, split: Split) -> Any:
        earlier = Trained.load(model_folder_of(run))
        if overlap := earlier.saw(set(self.data.cohort.ids[split.test]))[:, 0].sum():
            log.warning(
                "%d test patients' ids were in the training set of the detector in %s. If they are "
                "the same patients, their boxes are better than a new patient's: use one split for "
                "both.",
                *(overlap, run),
            )
        return earlier.folds[0].model


def resolved(config: Config, data: TableDataModule) -> Tree:
    """The config with nothing left to the working directory or to a default drawn from the data."""
    tree = _located(config.tree())
    tree["data"]["init_args"] |= {
        "table": str(data.table.resolve()),
        "features": str(data.store.root.resolve()),
        "horizons": data.horizons,
    }
    return tree


def _located(node: Any, key: str = "") -> Any:
    """Paths of weights made absolute. A bare name stays, so that it can travel beside a model."""
    if isinstance(node, dict):
        return {name: _located(value, name) for name, value in node.items()}
    is_path = key in WEIGHTS_KEYS and isinstance(node, str) and "/" in node
    return str(Path(node).resolve()) if is_path and _is_here(Path(node)) else node


def _is_here(path: Path) -> bool:
    return not path.is_absolute() and path.exists()


def untrained(tree: Tree, data: TableDataModule, splits: Sequence[Split]) -> Trained:
    """What `model/` says of the study, before any fold is added to it."""
    follow_up = min(np.nan_to_num(data.patients.time[split.train]).max() for split in splits)
    trained = Trained(model_settings(tree), data.schemas, follow_up=float(f"{follow_up:.2g}"))
    trained.table_hash = trained.hash(data.table.read_bytes())
    return trained


def inputs_of(tree: Tree) -> list[Path]:
    """What a run reads that an earlier one may have written."""
    earlier = tree["model"].get("init_args", {}).get("detector_run")
    table = Path(tree["data"]["init_args"]["table"]).expanduser()
    return [table, model_folder_of(earlier)] if earlier else [table]
