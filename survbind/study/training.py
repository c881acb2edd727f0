"""`fit` and `crossval`."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.metrics.scoring import score
from survbind.models.baselines.cox import plain_baselines
from survbind.study import notices, suspicions
from survbind.study.config import Config
from survbind.study.directory import RunDirectory
from survbind.study.fitting import Fitter, inputs_of, resolved, untrained
from survbind.study.forecasts import Forecasts
from survbind.study.identity import data_identity, run_identity
from survbind.study.processes import Processes
from survbind.study.result import Result, write_result
from survbind.study.tracking import Tracker, log_results
from survbind.study.trained import Trained, TrainedFold

log = logging.getLogger(__name__)


def train(command: str, config: Config) -> Result | None:
    """Run `fit` or `crossval`. Under DDP every process does; the first alone writes and returns."""
    given = Path(config["ckpt_path"]) if config["ckpt_path"] else None
    if given and command != "fit":
        raise InputError("--ckpt_path resumes `fit` alone. Remove it.")
    model, data = config.model(), config.data()
    processes, inputs = Processes(config.trainer(logger=False)), inputs_of(config.tree())
    if processes.is_first:
        RunDirectory.choose(command, config["out"]).check(config["overwrite"], inputs)
    processes.start()

    model.configure_data(data)
    data.load(device=processes.device)
    notices.announce_cohort(data)
    suspicions.warn_of_names(data)
    splits = data.cross_validation() if command == "crossval" else [data.holdout()]
    if command == "crossval" and data.split and len(data.holdout().test):
        log.warning(
            "`crossval` also uses the test rows of column '%s'. To keep them unseen while you "
            "choose settings, leave them out of a data.fold column.",
            data.split,
        )
    for split in splits:
        model.check(data, split)
    tree = resolved(config, data)
    trained = untrained(tree, data, splits)
    notices.warn_of_extrapolation(data.horizons, trained.follow_up)
    if given:
        _require_same_study(Trained.load_checkpoint(given), trained, data)

    with ExitStack() as held:

        def claim() -> tuple[RunDirectory, str]:
            identity = run_identity(tree, data_identity(data, splits))
            directory = RunDirectory.choose(command, config["out"], identity=[identity])
            held.enter_context(directory.claim(config["overwrite"], [identity], inputs, given))
            repeatable = tree | {"out": str(directory.path), "overwrite": False, "ckpt_path": None}
            write_text(directory.path / "config.yaml", yaml.safe_dump(repeatable, sort_keys=False))
            return directory, identity

        directory, identity = processes.decided_by_first(claim)
        fitter = Fitter(config, data, trained, directory.path, identity, processes.device)
        names = [f"fold-{n}" for n in range(len(splits))] if command == "crossval" else ["last"]
        if processes.is_first:
            return _train_and_write(directory, fitter, dict(zip(names, splits, strict=True)))
        for name, split in zip(names, splits, strict=True):
            fitter.fit(split, name)
        return None


def _train_and_write(directory: RunDirectory, fitter: Fitter, splits: dict[str, Split]) -> Result:
    config, data, trained = fitter.config, fitter.data, fitter.trained
    options = config.wandb()
    if config["trainer.logger"] not in (None, True):
        options = replace(options, mode="disabled")
    settings = {"model": trained.settings["model"], "modalities": list(data.patients.available)}
    tracker, parts = Tracker(options, fitter.folder, settings), []
    for name, split in splits.items():
        with tracker.run(name, "train") as logger:
            fold = fitter.fit(split, name, logger)
            _fit_baselines(fold, data, data.seen_in(split))
            trained.folds.append(fold)
            notices.announce_fit(fold.model.summary(), split.name if len(splits) > 1 else None)
            if len(split.test):
                parts.append(Forecasts.of([fold], data, split.test, split.name))
            if logger and len(split.test) and fold.model.layout:
                log_results(logger, parts[-1].model, score(parts[-1].model, resamples=0), {})

    trained.save(fitter.folder / "model")
    facts = {
        "folds": {fold.name: fold.model.summary() for fold in trained.folds},
        "seed": config["seed_everything"],
        "settings": trained.settings,
    }
    forecasts = Forecasts.join(parts) if parts else None
    result = write_result(directory, data, forecasts, facts, fold.model)
    notices.warn_of_informative_missingness(result.baselines)
    if result.predictions is not None:
        with tracker.run("summary", "summary") as logger:
            if logger:
                log_results(
                    logger, result.predictions, result.metrics, result.baselines, result.analysis
                )
    return result


def _fit_baselines(fold: TrainedFold, data: TableDataModule, seen: np.ndarray) -> None:
    if fold.model.layout:
        with_outcome = data.in_order_of_ids(seen[~np.isnan(data.patients.time[seen])])
        training = fold.model.for_baselines(with_outcome)
        fold.baselines = plain_baselines(fold.model.layout)
        for baseline in fold.baselines.values():
            baseline.fit(training)


def _require_same_study(earlier: Trained, now: Trained, data: TableDataModule) -> None:
    if earlier.settings != now.settings or not earlier.was_trained_on(data.table):
        raise InputError(
            "The checkpoint was trained on another table, or with other data or model settings. "
            "Resume with its own config.yaml, or remove --ckpt_path."
        )
