"""Training one model on one split, as `fit`, `crossval` and `compare` all do."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import seed_everything
from lightning.pytorch.loggers import Logger

from survbind.cautions import caution
from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.models import MRANet
from survbind.models.trainable import IDENTITY_KEY, Session, snapshot_of
from survbind.study import notices
from survbind.study.checkpoints import Snapshots
from survbind.study.config import Config
from survbind.study.layers import Tree
from survbind.study.redaction import WEIGHTS_KEYS, model_settings
from survbind.study.roster import Roster
from survbind.study.termination import KeepsSigterm
from survbind.study.trained import MANIFEST_KEY, Trained, TrainedFold, model_folder_of, stored_in
from survbind.survival.grid import follow_up


@dataclass
class Fitter:
    """Trains into `folder/checkpoints`, and goes on from any there that have its `identity`."""

    config: Config
    data: TableDataModule
    trained: Trained
    folder: Path
    identity: str
    device: torch.device

    def fit(
        self, split: Split, name: str, roster: Roster | None = None, logger: Logger | None = None
    ) -> TrainedFold:
        """Train on a split.

        Args:
            split: The patients.
            name: Of the checkpoint.
            roster: Of this one model, for its checkpoints to keep.
            logger: Stands in if the config names none.
        """
        config, data = self.config, self.data
        # Seeded anew, so that no fold depends on what happened in another.
        seed_everything(config["seed_everything"], verbose=False)
        data.current = split
        fold = TrainedFold(split.name, config.model())
        if isinstance(fold.model, MRANet) and fold.model.detector_run:
            fold.model.adopt_detector(self._earlier_detector(fold.model.detector_run, split))

        def stamp() -> dict[str, Any]:
            manifest = replace(self.trained, folds=[fold]).manifest()
            patients = {"roster": vars(roster)} if roster else {}
            return {MANIFEST_KEY: manifest | patients, IDENTITY_KEY: self.identity}

        checkpoint = self.folder / "checkpoints" / f"{name}.ckpt"
        snapshots = Snapshots(snapshot_of(checkpoint), config["checkpoint_every"], stamp)
        new_trainer = partial(
            config.trainer,
            callbacks=[snapshots, KeepsSigterm()],
            logger=logger or False,
            default_root_dir=self.folder,
        )
        given = Path(config["ckpt_path"]) if config["ckpt_path"] else None
        session = Session(new_trainer, self.device, checkpoint, given, self.identity)
        fold.model.train_on(data, session)
        snapshot_of(checkpoint).unlink(missing_ok=True)
        fold.model.to(self.device)
        notices.warn_of_unused_inputs(fold.model, data, split)
        return fold

    def _earlier_detector(self, run: str, split: Split) -> Any:
        model, private = stored_in(run)
        tested = set(self.data.cohort.ids[split.test])
        effect = "If they are the same patients, their boxes are better than a new patient's"
        if private.roster is None and tested:
            caution(f"survbind cannot check whether test patients trained the detector. {effect}.")
        elif private.roster and (overlap := private.roster.saw(tested).any(axis=1).sum()):
            caution(
                f"{overlap} test patients' ids were in the training set of the detector. {effect}: "
                "use one split for both."
            )
        return model.load().folds[0].model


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


def untrained(tree: Tree, data: TableDataModule, split: Split) -> Trained:
    """What is kept of the study beside the weights, from the patients whom `split` fits to."""
    time = data.patients.time[data.seen_in(split)]
    longest = float(f"{follow_up(time):.2g}") if (time > 0).any() else 0.0
    return Trained(model_settings(tree), data.schemas_of(split), longest)


def inputs_of(tree: Tree) -> list[Path]:
    """What a run reads that an earlier one may have written."""
    earlier = tree["model"].get("init_args", {}).get("detector_run")
    table = Path(tree["data"]["init_args"]["table"]).expanduser()
    return [table, model_folder_of(earlier)] if earlier else [table]
