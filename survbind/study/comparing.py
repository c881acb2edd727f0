"""`compare`: several models on the same folds, in one table."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.study import notices, suspicions
from survbind.study.comparison import Comparison, write_comparison
from survbind.study.config import Config
from survbind.study.directory import RunDirectory
from survbind.study.fitting import inputs_of, resolved
from survbind.study.identity import data_identity, run_identity
from survbind.study.idle_settings import check_settings, matches
from survbind.study.jobs import (
    Job,
    LoadedData,
    Runner,
    SplitsById,
    splits_by_id,
    splits_for,
    work_on_jobs,
)
from survbind.study.layers import flat
from survbind.study.plan import Plan
from survbind.study.result import left_out_of, write_left_out
from survbind.study.spreading import own_devices, workers

log = logging.getLogger(__name__)

_OF_ALL_ROWS = (
    "data.seed data.fold data.folds data.group data.split data.horizons data.subgroups "
    "trainer.devices trainer.num_nodes trainer.strategy trainer.accelerator"
)


def compare(config: Config) -> Comparison:
    plan = Plan.of(config)
    RunDirectory.choose("compare", config["out"]).check(config["overwrite"])
    device, *others = own_devices(config)
    loaded = LoadedData(device)
    jobs, splits, left_out = _jobs(config, plan, loaded)

    # Jobs are kept under their own hashes, so after a change to a later row the rest still count.
    identity = [job.identity for job in jobs]
    chosen = RunDirectory.choose("compare", config["out"], identity=identity)
    inputs = [path for job in jobs for path in inputs_of(job.tree)]
    with chosen.claim(config["overwrite"], identity, inputs) as directory:
        write_left_out(directory.path, left_out)
        tree = resolved(config, config.data()) | {"out": str(chosen.path), "overwrite": False}
        tree["compare"] = config.compare | {"models": plan.models}
        write_text(directory.path / "config.yaml", yaml.safe_dump(tree, sort_keys=False))
        runner = Runner(directory.path, splits, loaded)
        order = {"folder": str(directory.path), "splits": splits, "jobs": list(map(asdict, jobs))}
        with workers(work_on_jobs, order, others[: len(jobs) - 1]):
            _run_all(runner, jobs, chosen.path)
        predictions = [(job, pd.read_parquet(runner.predictions(job))) for job in jobs]
        return write_comparison(directory, plan, predictions, config.wandb())


def _jobs(
    config: Config, plan: Plan, loaded: LoadedData
) -> tuple[list[Job], dict[str, SplitsById], pd.DataFrame]:
    """Every row is checked, and its features stored, before any is trained."""
    base, configs = config.tree(), {}
    for endpoint, outcome in plan.endpoints.items():
        for model, layer in plan.models.items():
            with _naming(model):
                own = Config.parse("crossval", layers=[base, {"data": outcome}, layer])
                configs[endpoint, model] = own.on(loaded.device)
                own.model()
                first = configs[endpoint, next(iter(plan.models))]
                _require_same_design(own, first, flat(layer))
                check_settings(
                    "crossval" if plan.protocol == "crossval" else "fit", own, flat(layer)
                )

    jobs: list[Job] = []
    splits: dict[str, SplitsById] = {}
    left_out = []
    for (endpoint, model), own in configs.items():
        with _naming(model):
            data = loaded.of(own)
            if endpoint not in splits:
                splits[endpoint], reference = _first_splits(data, plan), _outcomes(data)
                horizons = data.horizons
                left_out.append(left_out_of(data).assign(endpoint=endpoint))
            _require_same_outcomes(_outcomes(data), reference, data)
            own_splits = splits_for(data, splits[endpoint])
            for split in own_splits:
                own.model().check(data, split)
            tree, content = own.tree(), data_identity(data, own_splits)
            tree["data"]["init_args"]["horizons"] = horizons
            for seed in plan.seeds:
                seeded = tree | {"seed_everything": seed, "out": None, "overwrite": False}
                jobs.append(Job(endpoint, model, seeded, run_identity(seeded, content)))
    return jobs, splits, pd.concat(left_out)


def _require_same_design(own: Config, first: Config, layer: dict[str, Any]) -> None:
    """Refuse a row's settings that the comparison as a whole decides."""
    ours, theirs = flat(own.tree()), flat(first.tree())
    for name in (name for name in ours if matches(name, _OF_ALL_ROWS)):
        if name in layer and (name.startswith("trainer.") or ours[name] != theirs[name]):
            raise InputError(
                f"{name} cannot be set for one row, since all rows share their folds, horizons "
                "and devices. Set it outside `compare`. To repeat training, there is compare.seeds."
            )


def _first_splits(data: TableDataModule, plan: Plan) -> SplitsById:
    notices.announce_cohort(data)
    suspicions.warn_of_likely_leakage(data)
    splits = data.cross_validation() if plan.protocol == "crossval" else [data.holdout()]
    if not len(splits[0].test):
        raise InputError(
            "No patient is for testing. Set --data.split, or compare.protocol: crossval."
        )
    return splits_by_id(data, splits)


def _outcomes(data: TableDataModule) -> pd.DataFrame:
    outcomes = {"time": data.patients.time, "event": data.patients.event}
    return pd.DataFrame(outcomes, index=data.cohort.ids).dropna()


def _require_same_outcomes(own: pd.DataFrame, first: pd.DataFrame, data: TableDataModule) -> None:
    shared = own.index.intersection(first.index)
    if not own.loc[shared].equals(first.loc[shared]):
        raise InputError(
            f"Its outcomes in {data.table} differ from the first row's, so the two cannot be "
            "paired. Put each outcome under compare.endpoints."
        )


def _run_all(runner: Runner, jobs: list[Job], out: Path) -> None:
    """One failure does not stop the rest, whose results then wait for the next attempt."""
    waiting, problems = list(jobs), []
    for wait in (False, True):
        for job in list(waiting):
            try:
                if not runner.run(job, wait):
                    continue
            except InputError as error:
                problems.append(f"{job}: {error}")
            waiting.remove(job)
            finished = sum(runner.predictions(each).is_file() for each in jobs)
            log.info("%d of %d jobs are finished: %s.", finished, len(jobs), job)
    if problems:
        remedy = (
            "Correct those rows, or leave them out with --compare.only, and run again with "
            f"--out {out}: the finished jobs are kept."
        )
        raise InputError("\n".join([*problems, remedy]))


@contextmanager
def _naming(model: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The row '{model}': {error}") from error
