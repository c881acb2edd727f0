"""`fit` and `crossval`."""

import copy
import logging
from dataclasses import replace
from pathlib import Path

import yaml
from lightning import seed_everything
from lightning.pytorch.loggers import WandbLogger
from threadpoolctl import threadpool_limits

from survbind.data import CohortDataModule
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.metrics.scoring import score
from survbind.models.base import require_trainable
from survbind.models.baselines.cox import plain_baselines
from survbind.study import notices
from survbind.study.config import Config
from survbind.study.directory import RunDirectory
from survbind.study.forecasts import Forecasts
from survbind.study.layers import Tree
from survbind.study.result import Result, write_result
from survbind.study.tracking import Tracker, log_results
from survbind.study.trained import ManifestInCheckpoints, Trained, TrainedFold

log = logging.getLogger(__name__)


def train(command: str, config: Config) -> Result | None:
    """Run `fit` or `crossval`. Under DDP every process does; the first alone writes and returns."""
    probe = config.trainer(logger=False)
    directory = RunDirectory.choose(config["out"], Path("runs") / command)
    resumed = Path(config["ckpt_path"]) if config["ckpt_path"] else None
    if resumed and command != "fit":
        raise InputError("--ckpt_path resumes `fit` alone. Remove it.")
    if probe.is_global_zero:
        directory.check(config["overwrite"])
    else:
        logging.getLogger("survbind").setLevel(logging.ERROR)

    config.model()  # a bad setting should not wait for the encoders
    data = config.data()
    data.load(device=probe.strategy.root_device)
    notices.announce_cohort(data)
    splits = data.cross_validation() if command == "crossval" else [data.holdout()]
    for split in splits:
        require_trainable(data.patients.take(split.train))
    follow_up = min(data.patients.time[split.train].max() for split in splits)
    notices.warn_of_extrapolation(data.horizons, follow_up)

    tree = _resolved(config, data, directory)
    trained = Trained(_shareable(tree), data.schemas, follow_up=float(f"{follow_up:.2g}"))
    trained.table_hash = trained.hash(data.table.read_bytes())
    if resumed:
        _require_same_study(Trained.load_checkpoint(resumed), trained, data)
    if probe.is_global_zero:
        directory.start(command, keep=resumed)
        write_text(directory.path / "config.yaml", yaml.safe_dump(tree, sort_keys=False))

    options = config.wandb()
    if config["trainer.logger"] not in (None, True) or not probe.is_global_zero:
        options = replace(options, mode="disabled")
    tracker = Tracker(options, directory.path, {"model": tree["model"], "modalities": data.use})
    parts = []
    for position, split in enumerate(splits):
        name = f"fold-{position}" if command == "crossval" else "last"
        with tracker.run(name, "train") as logger:
            fold = _train_fold(config, data, split, trained, logger, directory.path, name)
            if probe.is_global_zero and len(split.test):
                fold.model.to(probe.strategy.root_device)
                parts.append(Forecasts.of([fold], data, split.test, split.name))
                if logger:
                    log_results(logger, parts[-1].model, score(parts[-1].model, resamples=0), {})
    if not probe.is_global_zero:
        return None

    trained.save(directory.path / "model")
    facts = {"folds": {fold.name: fold.model.summary() for fold in trained.folds}}
    result = write_result(directory, command, data, Forecasts.join(parts) if parts else None, facts)
    notices.warn_of_informative_missingness(result.baselines)
    if result.predictions is not None:
        with tracker.run("summary", "summary") as logger:
            if logger:
                log_results(logger, result.predictions, result.metrics, result.baselines)
    return result


def _train_fold(
    config: Config,
    data: CohortDataModule,
    split: Split,
    trained: Trained,
    logger: WandbLogger | None,
    directory: Path,
    name: str,
) -> TrainedFold:
    # Seeded anew, so that no fold depends on what happened in another.
    seed_everything(config["seed_everything"], verbose=False)
    data.current = split
    fold = TrainedFold(split.name, config.model(), trained.hash_ids(data.cohort.ids[split.train]))
    trainer = config.trainer(
        [ManifestInCheckpoints(trained, fold)], logger=logger or False, default_root_dir=directory
    )
    # NumPy's idle BLAS threads spin, and would take the cores from PyTorch's.
    with threadpool_limits(1, "blas"):
        trainer.fit(fold.model, data, ckpt_path=config["ckpt_path"], weights_only=True)
        trainer.save_checkpoint(directory / "checkpoints" / f"{name}.ckpt", weights_only=False)
        if trainer.is_global_zero:
            fold.baselines = plain_baselines(fold.model.layout)
            for baseline in fold.baselines.values():
                baseline.fit(data.training)
    trained.folds.append(fold)
    facts = ", ".join(f"{k.replace('_', ' ')} {v:.3g}" for k, v in fold.model.summary().items())
    log.info("Trained%s: %s.", f" fold {split.name}" * (name != "last"), facts)
    return fold


def _resolved(config: Config, data: CohortDataModule, directory: RunDirectory) -> Tree:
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


def _require_same_study(earlier: Trained, now: Trained, data: CohortDataModule) -> None:
    if (
        earlier.settings != now.settings
        or earlier.hash(data.table.read_bytes()) != earlier.table_hash
    ):
        raise InputError(
            "The checkpoint was trained on another table, or with other data or model settings. "
            "Resume with its own config.yaml, or remove --ckpt_path."
        )
