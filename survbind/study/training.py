"""`fit` and `crossval`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from survbind.cautions import caution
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
from survbind.study.redaction import without_rare_codes
from survbind.study.result import Result, write_result
from survbind.study.roster import Roster
from survbind.study.tracking import Tracker, log_results
from survbind.study.trained import FORMAT_VERSION, PRIVATE, Stored, Trained, TrainedFold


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
    suspicions.warn_of_likely_leakage(data)
    if command == "crossval":
        folds = data.cross_validation()
        splits = {f"fold-{n}": split for n, split in enumerate(folds)} | {"all": data.everyone()}
    else:
        folds = [data.holdout()]
        splits = {"last": folds[0]}
    if command == "crossval" and data.split and len(data.holdout().test):
        caution(
            f"`crossval` also uses the test rows of column '{data.split}'. To keep them unseen "
            "while you choose settings, leave them out of a data.fold column."
        )
    for split in folds:
        model.check(data, split)
    tree, roster = resolved(config, data), Roster.of(data, splits.values())
    trained = untrained(tree, data, [*splits.values()][-1])
    if command == "crossval":  # its model has seen every part of a split
        trained.settings["data"]["init_args"]["split"] = None
    notices.warn_of_extrapolation(data.horizons, trained.follow_up)
    if given:
        _require_same_study(Stored(given), trained, data)

    with ExitStack() as held:

        def claim() -> tuple[RunDirectory, str]:
            identity = run_identity(tree, data_identity(data, folds))
            chosen = RunDirectory.choose(command, config["out"], identity=[identity])
            directory = held.enter_context(
                chosen.claim(config["overwrite"], [identity], inputs, given)
            )
            repeatable = tree | {"out": str(chosen.path), "overwrite": False, "ckpt_path": None}
            write_text(directory.path / "config.yaml", yaml.safe_dump(repeatable, sort_keys=False))
            return directory, identity

        directory, identity = processes.decided_by_first(claim)
        fitter = Fitter(config, data, trained, directory.path, identity, processes.device)
        if processes.is_first:
            return _train_and_write(directory, fitter, splits, roster)
        for name, split in splits.items():
            fitter.fit(split, name)
        return None


def _train_and_write(
    directory: RunDirectory, fitter: Fitter, splits: dict[str, Split], roster: Roster
) -> Result:
    """Train on each split. The last one's model is for sharing, and after `fit` is the only one."""
    config, data, trained = fitter.config, fitter.data, fitter.trained
    options = config.wandb()
    if config["trainer.logger"] not in (None, True):
        options = replace(options, mode="disabled")
    settings = {"model": trained.settings["model"], "modalities": list(data.patients.available)}
    tracker, parts, models = Tracker(options, directory.destination, settings), [], []
    for position, (name, split) in enumerate(splits.items()):
        with tracker.run(name, "train") as logger:
            fold = fitter.fit(split, name, roster.only(slice(position, position + 1)), logger)
            _fit_baselines(fold, data, data.seen_in(split))
            models.append(fold)
            is_last = len(models) == len(splits)
            notices.announce_fit(
                fold.model.summary(), "the model" if is_last else f"fold {fold.name}"
            )
            if len(split.test):
                parts.append(Forecasts.of([fold], data, split.test, split.name))
            if logger and len(split.test) and fold.model.layout:
                log_results(logger, parts[-1].model, score(parts[-1].model, resamples=0), {})

    scoring = models[:-1] or models
    replace(trained, folds=scoring).save(directory.path / PRIVATE, shareable=False)
    roster.only(slice(len(scoring))).write(directory.path / PRIVATE)
    shared = without_rare_codes(trained.settings, data, set(roster.trained_on[-1]))
    replace(trained, settings=shared, folds=[fold]).save(directory.path / "model", shareable=True)

    facts = {
        "folds": {own.name: own.model.summary() for own in scoring},
        "model": fold.model.summary(),
        "seed": config["seed_everything"],
        "settings": trained.settings,
    }
    forecasts = Forecasts.join(parts) if parts else None
    result = write_result(directory, data, forecasts, facts, fold)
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
        with_outcome = data.in_training_order(seen[~np.isnan(data.patients.time[seen])])
        training = fold.model.for_baselines(with_outcome)
        fold.baselines = plain_baselines(fold.model.layout)
        for baseline in fold.baselines.values():
            baseline.fit(training)


def _require_same_study(earlier: Stored, now: Trained, data: TableDataModule) -> None:
    if earlier.version < FORMAT_VERSION:
        raise InputError(
            "The checkpoint is of an earlier format, with another inner split. It can predict, "
            "but not train further: remove --ckpt_path."
        )
    same_table = earlier.roster and earlier.roster.is_training_table(data.table)
    if earlier.settings != now.settings or not same_table:
        raise InputError(
            "The checkpoint was trained on another table, or with other data or model settings. "
            "Resume with its own config.yaml, or remove --ckpt_path."
        )
