"""What a user should know about a cohort or a result before relying on it."""

import logging
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from survbind.cautions import caution
from survbind.data.base import TableDataModule
from survbind.data.modalities import Columns
from survbind.data.patients import RARE_CATEGORY
from survbind.data.screening import listed
from survbind.data.splits import Split
from survbind.metrics.scoring import Metrics
from survbind.models.trainable import TrainableModel
from survbind.privacy import FEWEST_PATIENTS, varies
from survbind.report.verdict import informative_missingness
from survbind.report.wording import format_facts
from survbind.study.result import describe_cohort

log = logging.getLogger(__name__)


def announce_cohort(data: TableDataModule) -> None:
    cohort = describe_cohort(data)
    events = f", {cohort['events']} events" if cohort["events"] else ""
    modalities = ", ".join(f"{name} {count}" for name, count in cohort["modalities"].items())
    log.info("%d patients%s. Modalities: %s.", cohort["patients"], events, modalities)
    for reason, count in cohort["left_out"].items():
        caution(f"Left out, with {reason}: {count}. They are listed in left_out.csv.")


def announce_fit(summary: dict[str, Any], which: str) -> None:
    shown = {name: value for name, value in summary.items() if not str(value).startswith("skipped")}
    log.info("Trained %s: %s.", which, format_facts(shown))


def warn_of_extrapolation(horizons: Sequence[float], follow_up: float) -> None:
    """`follow_up` has two digits, so the horizons are compared at two."""
    if beyond := [
        f"{horizon:g}" for horizon in horizons if float(f"{horizon:.2g}") > follow_up > 0
    ]:
        caution(
            f"Training follow-up ends by {follow_up:g}, so survival at {', '.join(beyond)} is "
            "extrapolated at a constant hazard. Check --data.horizons and --data.time_unit."
        )


def warn_of_unused_inputs(model: TrainableModel, data: TableDataModule, split: Split) -> None:
    """Name the modalities, columns and categories that too few of a split's patients have."""
    rows = data.seen_in(split)
    training = data.patients.take(rows[~np.isnan(data.patients.time[rows])])
    few = f"Under {FEWEST_PATIENTS} training patients"
    for name, has in training.available.items() if model.layout else ():
        if name in data.use and has.sum() < FEWEST_PATIENTS:
            caution(f"{few} have '{name}': it is not used.")
    for name, records in training.records.items():
        if not (name in model.layout and isinstance(modality := data.modalities[name], Columns)):
            continue
        numeric, unnamed = data.schemas[name]["numeric"], records.without_rare_names().categories
        numbers = records.numbers[records.present]
        if constant := list(compress(numeric, ~varies(numbers))):
            caution(f"The model does not use {listed(constant)}. {few} differ from the rest there.")
        if rare := list(compress(modality.categorical, (unnamed == RARE_CATEGORY).any(axis=0))):
            caution(
                f"Some categories of {listed(rare)} are too rare for a weight of their own. "
                f"{few} have each. To count one as a related category, declare that under `codes`."
            )


def warn_of_absent_modalities(model: TrainableModel, data: TableDataModule) -> None:
    available = data.patients.available
    if absent := [name for name in model.layout if name in available and not available[name].any()]:
        caution(f"Every patient was scored without {listed(absent)}, which the model has learned.")


def warn_of_informative_missingness(baselines: dict[str, Metrics]) -> None:
    if pattern := informative_missingness(baselines):
        log.warning(
            "Which modalities a patient has predicts the outcome by itself (C-index %.3f). Part of "
            "the score may reflect how data were collected: compare with --data.score_with, which "
            "scores only the patients who have the modalities that you name.",
            pattern["value"],
        )
