"""What a user should know about a cohort or a result before relying on it."""

import logging
from collections.abc import Sequence
from typing import Any

from survbind.data.base import TableDataModule
from survbind.metrics.scoring import Metrics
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
        log.warning("Left out, with %s: %d. They are listed in left_out.csv.", reason, count)


def announce_fit(summary: dict[str, Any], fold: str | None) -> None:
    shown = {name: value for name, value in summary.items() if not str(value).startswith("skipped")}
    log.info("Trained%s: %s.", f" fold {fold}" if fold else "", format_facts(shown))


def warn_of_extrapolation(horizons: Sequence[float], follow_up: float) -> None:
    """`follow_up` has two digits, so the horizons are compared at two."""
    if beyond := [
        f"{horizon:g}" for horizon in horizons if float(f"{horizon:.2g}") > follow_up > 0
    ]:
        log.warning(
            "Training follow-up ends by %g, so survival at %s is extrapolated at a constant "
            "hazard. Check --data.horizons and --data.time_unit.",
            *(follow_up, ", ".join(beyond)),
        )


def warn_of_informative_missingness(baselines: dict[str, Metrics]) -> None:
    if pattern := informative_missingness(baselines):
        log.warning(
            "Which modalities a patient has predicts the outcome by itself (C-index %.3f). Part of "
            "the score may reflect how data were collected: compare with --data.score_with, which "
            "scores only the patients who have the modalities that you name.",
            pattern["value"],
        )
