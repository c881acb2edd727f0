"""Weights & Biases. It is sent aggregates alone: no id, text, image, path or console output."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from lightning.pytorch.loggers import WandbLogger

from survbind.metrics.observed import calibration_bins, risk_group_curves
from survbind.metrics.scoring import Metrics, scored_rows
from survbind.study.redaction import without_paths

_PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "survbind",
    "program": "survbind",
    "save_code": False,
    "silent": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_CURVE_POINTS = 25


@dataclass(frozen=True)
class WandbOptions:
    """Logging to Weights & Biases.

    Args:
        project: The project to log to.
        entity: The team or user that owns it.
        mode: The default is WANDB_MODE if set, else online if you are logged in, else offline.
    """

    project: str = "survbind"
    entity: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None


class Tracker:
    """One W&B run for each fold and one for their summary, all in one group."""

    def __init__(self, options: WandbOptions, directory: Path, settings: dict[str, Any]) -> None:
        # These also cover a WandbLogger that the user configures.
        os.environ.setdefault("WANDB_CONSOLE", "off")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self.options = options
        self.directory = directory
        self.settings = without_paths(settings)
        self.group = f"{directory.name}-{uuid.uuid4().hex[:6]}"
        self.mode: Any = options.mode or os.environ.get("WANDB_MODE") or _mode_without_prompt()

    @contextmanager
    def run(self, name: str, job_type: str) -> Iterator[WandbLogger | None]:
        if self.mode == "disabled":
            yield None
            return
        import wandb

        run = wandb.init(
            name=f"{self.directory.name}-{name}",
            dir=self.directory,
            project=self.options.project,
            entity=self.options.entity,
            group=self.group,
            job_type=job_type,
            config=self.settings,
            mode=self.mode,
            reinit="create_new",
            settings=wandb.Settings(**_PRIVATE),
        )
        failed = True
        try:
            yield WandbLogger(save_dir=self.directory, experiment=run)
            failed = False
        finally:
            run.finish(exit_code=int(failed))


def log_results(
    logger: WandbLogger,
    predictions: pd.DataFrame,
    metrics: Metrics,
    rivals: dict[str, Metrics],
    analysis: dict[str, Any] | None = None,
) -> None:
    """Subgroups are not sent, since their names are cells of the user's table."""
    import wandb

    analysis = analysis or {}
    groups = {"test": metrics, **rivals}
    for name, own in analysis.get("withheld", {}).items():
        groups[f"without_{name}"] = {
            "c_index": own["without"],
            "c_index_difference": own["difference"],
        }
    values: dict[str, Any] = {}
    for prefix, group in groups.items():
        for name, metric in group.items():
            for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                if metric[part] is not None:
                    values[f"{prefix}/{name}{suffix}"] = metric[part]
    for name, title, across, lines in _charts(predictions, analysis.get("over_time")):
        if lines:
            xs, ys = zip(*lines.values(), strict=True)
            chart = wandb.plot.line_series(list(xs), list(ys), list(lines), title, across)
            _unstage(chart.table)
            values[f"test/{name}"] = chart
    logger.experiment.log(values)


def log_table(logger: WandbLogger, name: str, rows: pd.DataFrame) -> None:
    """Send `rows`, which must be aggregates, as the table called `name`."""
    import wandb

    table = wandb.Table(dataframe=rows)
    _unstage(table)
    logger.experiment.log({name: table})


def _unstage(table: Any) -> None:
    """As an artifact, a table is staged in the home folder, whose path the run would keep."""
    table._log_type = "table-file"


def _charts(
    predictions: pd.DataFrame, over_time: dict[str, Any] | None
) -> Iterator[tuple[str, str, str, dict[str, tuple[list[float], list[float]]]]]:
    """Each chart's key, title and horizontal axis, and the points of each of its lines."""
    if "risk_group" not in predictions or (rows := scored_rows(predictions)).empty:
        return
    curves = risk_group_curves(rows, _CURVE_POINTS)
    lines = {f"{group} risk": (own["time"], own["value"]) for group, own in curves.items()}
    if "competing" in rows:
        yield "cumulative_incidence", "Cumulative incidence by predicted risk", "time", lines
    else:
        yield "kaplan_meier", "Kaplan-Meier by predicted risk", "time", lines

    lines = {
        f"by {horizon}": ([p["predicted"] for p in points], [p["value"] for p in points])
        for horizon, points in calibration_bins(rows).items()
    }
    risk = "net risk" if "competing" in rows else "risk"
    yield "calibration", f"Observed against predicted {risk}", "predicted", lines

    if over_time:
        for measure, title in (("brier", "Brier score"), ("auc", "AUC")):
            lines = {n: (over_time["time"], s[measure]) for n, s in over_time["scores"].items()}
            yield f"{measure}_over_time", f"{title} over time", "time", lines


def _mode_without_prompt() -> str:
    import wandb

    return "online" if wandb.login(prompt=False, verify=False) else "offline"
