"""`fit` and `crossval`."""

import copy
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from lightning import seed_everything

from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.metrics.scoring import score
from survbind.models import MRANet
from survbind.models.baselines.cox import plain_baselines
from survbind.models.trainable import Session
from survbind.study import notices
from survbind.study.config import Config
from survbind.study.directory import RunDirectory
from survbind.study.forecasts import Forecasts
from survbind.study.layers import Tree
from survbind.study.result import Result, write_result
from survbind.study.tracking import Tracker, log_results
from survbind.study.trained import ManifestInCheckpoints, Trained, TrainedFold, model_folder_of

log = logging.getLogger(__name__)


def train(command: str, config: Config) -> Result | None:
    """Run `fit` or `crossval`. Under DDP every process does; the first alone writes and returns."""
    probe = config.trainer(logger=False)
    device, writes = probe.strategy.root_device, probe.is_global_zero
    directory = RunDirectory.choose(config["out"], Path("runs") / command)
    resumed = Path(config["ckpt_path"]) if config["ckpt_path"] else None
    if resumed and command != "fit":
        raise InputError("--ckpt_path resumes `fit` alone. Remove it.")
    if writes:
        directory.check(config["overwrite"])
    else:
        logging.getLogger("survbind").setLevel(logging.ERROR)

    model, data = config.model(), config.data()
    data.load(device=device)
    notices.announce_cohort(data)
    splits = data.cross_validation() if command == "crossval" else [data.holdout()]
    for split in splits:
        model.check(data, split)
    detector = _earlier_detector(model, data, splits) if isinstance(model, MRANet) else None
    follow_up = min(np.nan_to_num(data.patients.time[split.train]).max() for split in splits)
    notices.warn_of_extrapolation(data.horizons, follow_up)

    tree = _resolved(config, data, directory)
    trained = Trained(_shareable(tree), data.schemas, follow_up=float(f"{follow_up:.2g}"))
    trained.table_hash = trained.hash(data.table.read_bytes())
    if resumed:
        _require_same_study(Trained.load_checkpoint(resumed), trained, data)
    if writes:
        directory.start(command, keep=resumed)
        write_text(directory.path / "config.yaml", yaml.safe_dump(tree, sort_keys=False))

    options = config.wandb()
    if config["trainer.logger"] not in (None, True) or not writes:
        options = replace(options, mode="disabled")
    settings = {"model": tree["model"], "modalities": list(data.patients.available)}
    tracker, parts = Tracker(options, directory.path, settings), []
    for position, split in enumerate(splits):
        name = f"fold-{position}" if command == "crossval" else "last"
        # Seeded anew, so that no fold depends on what happened in another.
        seed_everything(config["seed_everything"], verbose=False)
        seen, data.current = data.seen_in(split), split
        fold = TrainedFold(split.name, config.model(), trained.hash_ids(set(data.cohort.ids[seen])))
        if detector and isinstance(fold.model, MRANet):
            fold.model.adopt_detector(detector.model)
        with tracker.run(name, "train") as logger:
            new_trainer = partial(
                config.trainer,
                callbacks=[ManifestInCheckpoints(trained, fold)],
                logger=logger or False,
                default_root_dir=directory.path,
            )
            checkpoint = directory.path / "checkpoints" / f"{name}.ckpt"
            fold.model.train_on(data, Session(new_trainer, device, checkpoint, resumed))
            if not writes:
                continue
            fold.model.to(device)
            _fit_baselines(fold, data, seen)
            trained.folds.append(fold)
            notices.announce_fit(fold.model.summary(), split.name if len(splits) > 1 else None)
            if len(split.test):
                parts.append(Forecasts.of([fold], data, split.test, split.name))
            if logger and len(split.test) and fold.model.layout:
                log_results(logger, parts[-1].model, score(parts[-1].model, resamples=0), {})
    if not writes:
        return None

    trained.save(directory.path / "model")
    facts = {"folds": {fold.name: fold.model.summary() for fold in trained.folds}}
    forecasts = Forecasts.join(parts) if parts else None
    result = write_result(directory, command, data, forecasts, facts, model)
    notices.warn_of_informative_missingness(result.baselines)
    if result.predictions is not None:
        with tracker.run("summary", "summary") as logger:
            if logger:
                log_results(logger, result.predictions, result.metrics, result.baselines)
    return result


def _fit_baselines(fold: TrainedFold, data: TableDataModule, seen: np.ndarray) -> None:
    if fold.model.layout:
        with_outcome = data.in_order_of_ids(seen[~np.isnan(data.patients.time[seen])])
        training = fold.model.for_baselines(with_outcome)
        fold.baselines = plain_baselines(fold.model.layout)
        for baseline in fold.baselines.values():
            baseline.fit(training)


def _earlier_detector(
    model: MRANet, data: TableDataModule, splits: list[Split]
) -> TrainedFold | None:
    if not model.detector_run:
        return None
    earlier = Trained.load(model_folder_of(Path(model.detector_run)))
    tested = data.cohort.ids[np.concatenate([split.test for split in splits])]
    if overlap := earlier.saw(set(tested))[:, 0].sum():
        log.warning(
            "%d test patients' ids were in the training set of the detector in %s. If they are the "
            "same patients, their boxes are better than a new patient's: use one split for both.",
            *(overlap, model.detector_run),
        )
    return earlier.folds[0]


def _resolved(config: Config, data: TableDataModule, directory: RunDirectory) -> Tree:
    """The config with nothing left to the working directory or to a default drawn from the data."""
    tree = config.tree()
    tree.update(out=str(directory.path), overwrite=False, ckpt_path=None)
    tree["data"]["init_args"] |= {
        "table": str(data.table.resolve()),
        "features": str(data.store.root.resolve()),
        "horizons": data.horizons,
    }
    return tree


def _shareable(tree: Tree) -> Tree:
    settings = copy.deepcopy({part: tree[part] for part in ("data", "model")})
    for path in ("table", "features"):
        del settings["data"]["init_args"][path]
    return settings


def _require_same_study(earlier: Trained, now: Trained, data: TableDataModule) -> None:
    same_table = earlier.hash(data.table.read_bytes()) == earlier.table_hash
    if earlier.settings != now.settings or not same_table:
        raise InputError(
            "The checkpoint was trained on another table, or with other data or model settings. "
            "Resume with its own config.yaml, or remove --ckpt_path."
        )
