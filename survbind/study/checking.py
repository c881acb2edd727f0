"""`check`: a run's own checks of the table and files, carried on past each problem."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from survbind import problems
from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.models import SurvivalModule
from survbind.models.trainable import TrainableModel
from survbind.study import suspicions
from survbind.study.config import Config
from survbind.study.idle_settings import check_settings
from survbind.study.result import describe_cohort

log = logging.getLogger(__name__)


@dataclass
class Findings:
    """What `check` found. `str` gives it as text.

    Args:
        problems: Each of these would stop a run.
        warnings: Likely leakage, and what is left out.
        counts: Of patients, events and modalities. Empty if the table could not be read.
    """

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    counts: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = ["\n".join(self._count_lines())] if self.counts else []
        for kind, found in (("warning", self.warnings), ("problem", self.problems)):
            if found:
                lines = "".join(f"\n  - {line}" for line in found)
                parts.append(f"{len(found)} {kind}{'s' * (len(found) > 1)}:{lines}")
        return "\n\n".join(parts if self.problems else [*parts, "No problems."])

    def _count_lines(self) -> Iterator[str]:
        counts = self.counts
        studies = f", {counts['rows']} studies" if counts["rows"] > counts["patients"] else ""
        competing = counts.get("competing_events")
        yield (
            f"{counts['patients']} patients{studies}, {counts['events']} events"
            f"{'' if competing is None else f', {competing} competing events'}."
        )
        if times := counts.get("time"):
            yield (
                f"Time in {counts['time_unit']}: {times['least']:g} to {times['most']:g}, "
                f"median {times['median']:g}."
            )
        for title, key in (("Modalities", "modalities"), ("Labels", "labels"), ("Late", "late")):
            if each := counts.get(key):
                yield f"{title}: {', '.join(f'{name} {count}' for name, count in each.items())}."
        for reason, count in counts["left_out"].items():
            yield f"Left out, with {reason}: {count}."


def check(config: Config) -> Findings:
    """Read the table and open every file. Nothing is trained, encoded, downloaded or written."""
    findings, model = Findings(), None
    with _warnings_into(findings.warnings), problems.collect() as findings.problems:
        with problems.step():
            check_settings("check", config)
        with problems.step():
            config.trainer(logger=False)
        with problems.step():
            model = config.model()
        data = config.data()
        with problems.step():
            data.load()
        if hasattr(data, "patients"):
            findings.counts = _counts(data)
            suspicions.warn_of_likely_leakage(data)
            if model and not findings.problems:
                _check_splits(data, model)
    return findings


def _counts(data: TableDataModule) -> dict[str, Any]:
    counts = describe_cohort(data) | {"late": data.late}
    if len(time := data.patients.time[data.patients.time >= 0]):
        least, median, most = map(float, np.quantile(time, [0, 0.5, 1]))
        counts["time"] = {"least": least, "median": median, "most": most}
    if isinstance(data, ChestXrayDataModule):
        studies = data.patients
        has = studies.has_report, studies.has_boxes, studies.has_outcome
        names = "reports", "boxes", "outcomes"
        counts["labels"] = {name: int(own.sum()) for name, own in zip(names, has, strict=True)}
    return counts


def _check_splits(data: TableDataModule, model: TrainableModel) -> None:
    # The check of a model of radiographs would download its weights.
    checks = isinstance(model, SurvivalModule) or not isinstance(data, ChestXrayDataModule)
    holdout = data.holdout()
    if checks:
        model.check(data, holdout)
    try:
        for split in data.cross_validation() if checks or data.fold else []:
            if checks:
                model.check(data, split)
    except InputError as error:
        if data.fold:
            raise
        log.warning("`fit` can run, but not `crossval`. %s", error)


class _Listing(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self.messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())


@contextmanager
def _warnings_into(messages: list[str]) -> Iterator[None]:
    """List the package's warnings, in place of showing them."""
    logger = logging.getLogger("survbind")
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_Listing(messages)], False
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.handlers, logger.propagate, level = before
        logger.setLevel(level)
