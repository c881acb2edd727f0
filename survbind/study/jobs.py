"""The jobs of a comparison: one model, endpoint and seed each, on folds that are given to it."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from filelock import FileLock, Timeout

from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.io.atomic import atomic_path, write_text
from survbind.study.config import Config
from survbind.study.fitting import Fitter, untrained
from survbind.study.forecasts import Forecasts
from survbind.study.layers import Tree

SplitsById = dict[str, list[list[str]]]
"""For each split's name, the ids of its training, validation and test patients."""


@dataclass(frozen=True)
class Job:
    """`tree` is the whole config, and `identity` the hash of it, its data and its splits."""

    endpoint: str
    model: str
    tree: Tree
    identity: str

    @property
    def seed(self) -> int:
        return self.tree["seed_everything"]

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.model, self.endpoint, f"seed {self.seed}"]))


def splits_by_id(data: TableDataModule, splits: list[Split]) -> SplitsById:
    return {
        split.name: [
            sorted(set(data.cohort.ids[rows]))
            for rows in (split.train, split.validation, split.test)
        ]
        for split in splits
    }


def splits_for(data: TableDataModule, shared: SplitsById) -> list[Split]:
    ids = pd.Index(data.cohort.ids)
    return [
        Split(name, *(np.flatnonzero(ids.isin(part)) for part in parts))
        for name, parts in shared.items()
    ]


class LoadedData:
    """Keeps the latest cohort, since the jobs that follow each other mostly share one."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._loaded: dict[str, TableDataModule] = {}

    def of(self, config: Config) -> TableDataModule:
        data = config.data()
        config.model().configure_data(data)
        settings = json.dumps([config.tree()["data"], getattr(data, "reads_reports", None)])
        if settings not in self._loaded:
            self._loaded.clear()  # so that two are never in memory
            data.load(device=self.device)
            self._loaded[settings] = data
        return self._loaded[settings]


class Runner:
    """One process's part in a comparison. A job is finished once its predictions are written."""

    def __init__(self, folder: Path, splits: dict[str, SplitsById], data: LoadedData) -> None:
        self.folder, self.splits, self.data = folder / "jobs", splits, data

    def predictions(self, job: Job) -> Path:
        return self.folder / job.identity / "predictions.parquet"

    def run(self, job: Job, wait: bool = False) -> bool:
        """Whether the job is finished. Without `wait`, one that another process has is left."""
        try:
            with FileLock(self.folder / job.identity / ".lock", blocking=wait):
                if not self.predictions(job).is_file():
                    self._train(job)
        except Timeout:
            return False
        return True

    def _train(self, job: Job) -> None:
        folder, device = self.folder / job.identity, self.data.device
        write_text(folder / "config.yaml", yaml.safe_dump(job.tree, sort_keys=False))
        config = Config.parse("crossval", layers=[job.tree]).on(device)
        data = self.data.of(config)
        splits = splits_for(data, self.splits[job.endpoint])
        trained = untrained(job.tree, data, splits[0])
        fitter, parts = Fitter(config, data, trained, folder, job.identity, device), []
        for position, split in enumerate(splits):
            if len(split.test):
                fold = fitter.fit(split, f"fold-{position}")
                parts.append(Forecasts.of([fold], data, split.test, split.name, extras=False))
        with atomic_path(self.predictions(job)) as scratch:
            Forecasts.join(parts).model.to_parquet(scratch)
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def work_on_jobs(order: dict[str, Any], device: torch.device) -> None:
    runner = Runner(Path(order["folder"]), order["splits"], LoadedData(device))
    for job in order["jobs"]:
        runner.run(Job(**job))
