"""What a command produced, and the files that keep it."""

from collections import Counter
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from survbind.data import CohortDataModule
from survbind.io.atomic import write_json
from survbind.io.tables import write_table
from survbind.metrics.scoring import Metrics, score_beside, scored_rows, undefined
from survbind.study.directory import RunDirectory
from survbind.study.forecasts import Forecasts


@dataclass
class Result:
    """The contents of a run directory.

    Args:
        predictions: `predictions.csv`, or None if there was nobody to predict.
        metrics: `metrics.json`.
        baselines: `baselines.json`: each plain model's metrics, and our paired difference from it.
        record: `run.json`: the cohort, what each fold chose, and the versions used.
    """

    directory: Path
    predictions: pd.DataFrame | None = None
    metrics: Metrics = field(default_factory=dict)
    baselines: dict[str, Metrics] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)


def write_result(
    directory: RunDirectory,
    command: str,
    data: CohortDataModule,
    forecasts: Forecasts | None,
    facts: dict[str, Any],
) -> Result:
    """Score the forecasts, unless the command is `predict`, and finish the run."""
    path = directory.path
    result = Result(path, record={"command": command, "cohort": describe_cohort(data), **facts})
    result.record["versions"] = {name: version(name) for name in ("survbind", "torch", "lightning")}
    if left_out := data.cohort.left_out:
        write_table(
            path / "left_out.csv", pd.DataFrame(left_out.items(), columns=["patient_id", "reason"])
        )

    if forecasts is None:
        reason = "there is no test split: set --data.split, or run survbind crossval"
        result.metrics = {"c_index": undefined(reason)}
    else:
        result.predictions = forecasts.model
        write_table(path / "predictions.csv", forecasts.model)
    if forecasts is not None and command != "predict":
        result.metrics, result.baselines = score_beside(forecasts.model, forecasts.baselines)
        scored = scored_rows(forecasts.model)
        result.record["scored"] = {"patients": len(scored), "events": int(scored["event"].sum())}
        if forecasts.baselines:
            write_json(path / "baselines.json", result.baselines)
            stacked = pd.concat(forecasts.baselines, names=["model", None]).reset_index("model")
            write_table(path / "baselines.csv", stacked)
    if result.metrics:
        write_json(path / "metrics.json", result.metrics)
    directory.finish(result.record)
    return result


def describe_cohort(data: CohortDataModule) -> dict[str, Any]:
    return {
        "patients": len(data.patients),
        "events": int(data.patients.event.sum()),
        "time_unit": data.time_unit,
        "modalities": {name: int(m.present.sum()) for name, m in data.patients.inputs.items()},
        "left_out": dict(Counter(data.cohort.left_out.values())),
    }
