"""What a command produced, and the files that keep it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from survbind import cautions
from survbind.data.base import TableDataModule
from survbind.encoders.chexbert import Chexbert
from survbind.io.atomic import write_json
from survbind.io.tables import write_table
from survbind.metrics.chest import score_generated, score_regions
from survbind.metrics.scoring import Metrics, score_beside, scored_rows, undefined
from survbind.models import MRANet
from survbind.models.trainable import TrainableModel
from survbind.report.run_page import RunReport
from survbind.study.analysis import analyse
from survbind.study.directory import RunDirectory
from survbind.study.forecasts import Forecasts
from survbind.study.method import describe_method, versions
from survbind.study.trained import TrainedFold


@dataclass
class Result:
    """The contents of a run directory.

    Args:
        predictions: `predictions.csv`, or None if there was nobody to predict.
        metrics: `metrics.json`.
        baselines: `baselines.json`: each plain model's metrics, and our paired difference from it.
        record: `run.json`: the cohort, what each fold chose, and the versions used.
        analysis: `analysis.json`: the curves, subgroups and other aggregates of `report.html`.
    """

    directory: Path
    predictions: pd.DataFrame | None = None
    metrics: Metrics = field(default_factory=dict)
    baselines: dict[str, Metrics] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    analysis: dict[str, Any] = field(default_factory=dict)

    def __fspath__(self) -> str:
        """So that it can stand for its directory, as in `predict(result, table)`."""
        return str(self.directory)


def write_result(
    directory: RunDirectory,
    data: TableDataModule,
    forecasts: Forecasts | None,
    facts: dict[str, Any],
    fold: TrainedFold,
) -> Result:
    """Score the forecasts, unless the command is `predict`, and finish the run."""
    path, command = directory.path, directory.command
    result = Result(directory.destination)
    result.record = {"command": command, "cohort": describe_cohort(data), **facts}
    result.record["versions"] = versions()
    write_left_out(path, left_out_of(data))

    if forecasts is None:
        reason = "there is no test split: set --data.split, or run survbind crossval"
        result.metrics = {"c_index": undefined(reason)}
    else:
        result.predictions = forecasts.model
        write_table(path / "predictions.csv", forecasts.model)
        if forecasts.regions is not None:
            write_table(path / "regions.csv", forecasts.regions)
        if command != "predict":
            _score(result, forecasts, fold.model, path)
    if result.metrics:
        write_json(path / "metrics.json", result.metrics)

    result.analysis = analyse(data, forecasts, scored=command != "predict")
    result.analysis["method"] = describe_method(data, fold, facts)
    result.record["cautions"] = cautions.given()
    write_json(path / "analysis.json", result.analysis)
    RunReport(result.record, result.metrics, result.baselines, result.analysis).write(path)
    directory.finish(result.record)
    return result


def left_out_of(data: TableDataModule) -> pd.DataFrame:
    return pd.DataFrame(data.cohort.left_out, columns=["patient_id", "reason"])


def write_left_out(folder: Path, left_out: pd.DataFrame) -> None:
    if len(left_out):
        write_table(folder / "left_out.csv", left_out)


def _score(result: Result, forecasts: Forecasts, model: TrainableModel, folder: Path) -> None:
    if "risk" in forecasts.model:
        result.metrics, result.baselines = score_beside(forecasts.model, forecasts.baselines)
        scored = scored_rows(forecasts.model)
        result.record["scored"] = {"patients": len(scored), "events": int(scored["event"].sum())}
    if result.baselines:
        write_json(folder / "baselines.json", result.baselines)
        stacked = pd.concat(forecasts.baselines, names=["model", None]).reset_index("model")
        write_table(folder / "baselines.csv", stacked)
    if isinstance(model, MRANet):
        labeller = Chexbert(model.chexbert) if model.chexbert else None
        result.metrics |= score_generated(forecasts.model, labeller)
        result.metrics |= score_regions(forecasts.regions)


def describe_cohort(data: TableDataModule) -> dict[str, Any]:
    competing = {} if data.competing is None else {"competing_events": int(data.competing.sum())}
    return {
        "patients": len(set(data.cohort.ids)),
        "rows": len(data.cohort),
        "events": int(data.patients.event.sum()),
        **competing,
        "time_unit": data.time_unit,
        "modalities": {name: int(has.sum()) for name, has in data.patients.available.items()},
        "late": {name: count for name, count in data.late.items() if count},
        "left_out": dict(Counter(reason for _, reason in data.cohort.left_out)),
    }
