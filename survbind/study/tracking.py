"""Weights & Biases. It is sent aggregates alone: no id, text, image or console output."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from lightning.pytorch.loggers import WandbLogger

from survbind.metrics.scoring import Metrics, scored_rows
from survbind.survival.kaplan_meier import Sample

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
_FEWEST_AT_RISK = 5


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
        self.settings = settings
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
    logger: WandbLogger, predictions: pd.DataFrame, metrics: Metrics, rivals: dict[str, Metrics]
) -> None:
    import wandb

    values: dict[str, Any] = {}
    for prefix, group in {"test": metrics, **rivals}.items():
        for name, metric in group.items():
            for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                if metric[part] is not None:
                    values[f"{prefix}/{name}{suffix}"] = metric[part]
    if "risk_group" in predictions and (curves := _kaplan_meier(scored_rows(predictions))):
        times, survival = zip(*curves.values(), strict=True)
        values["test/kaplan_meier"] = wandb.plot.line_series(
            list(times), list(survival), list(curves), "Kaplan-Meier by predicted risk", "time"
        )
    logger.experiment.log(values)


def _kaplan_meier(rows: pd.DataFrame) -> dict[str, tuple[list[float], list[float]]]:
    """Each risk group's curve on a coarse grid, since its exact steps are patients' outcomes."""
    curves = {}
    for group, own in rows.groupby("risk_group"):
        if len(own) >= _FEWEST_AT_RISK:
            end = float(f"{np.sort(own['time'])[-_FEWEST_AT_RISK]:.2g}")
            times = np.linspace(0, end, _CURVE_POINTS + 1)
            survival = Sample(own["time"].to_numpy(), own["event"].to_numpy()).survival(times)
            curves[f"{group} risk"] = times.tolist(), survival[:, 0].tolist()
    return curves


def _mode_without_prompt() -> str:
    import wandb

    return "online" if wandb.login(prompt=False, verify=False) else "offline"
