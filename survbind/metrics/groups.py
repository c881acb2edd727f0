"""Comparing the survival of two risk groups."""

import math

import numpy as np

from survbind.metrics.undefined import Undefined, require_events
from survbind.survival.kaplan_meier import Sample, divide


def log_rank(time: np.ndarray, event: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """The chi-squared statistic and the p-value of the log-rank test of `high` against the rest."""
    sample = Sample(time, event)
    require_events(sample)
    at_risk = sample.at_risk(np.ones_like(high))
    share = sample.at_risk(high) / at_risk
    events = sample.at_each_time(event)
    variance = (events * share * (1 - share) * divide(at_risk - events, at_risk - 1, 0)).sum()
    if variance == 0:
        raise Undefined("the two risk groups are never at risk together")
    statistic = float(((event & high).sum() - (events * share).sum()) ** 2 / variance)
    return statistic, math.erfc(math.sqrt(statistic / 2))
