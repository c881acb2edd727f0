"""How right the probabilities are. Each function gives one value for each resample."""

import numpy as np
from scipy.special import expit, logit

from survbind.metrics.undefined import (
    Undefined,
    require_events,
    require_follow_up,
    require_variation,
)
from survbind.survival.kaplan_meier import Sample, divide


def brier(sample: Sample, survival: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Graf's censoring-weighted squared error of `survival[patient, time]`, for each time (row)."""
    require_follow_up(sample, times.max())
    require_events(sample)
    ended = sample.time[:, None] <= times
    of_events = (survival**2 * ended).T @ sample.event_weights
    of_survivors = divide(
        ((1 - survival) ** 2 * ~ended).T @ sample.weights, sample.uncensored(times), 0
    )
    return (of_events + of_survivors) / sample.weights.sum(0)


def null_brier(sample: Sample, everyone: Sample, times: np.ndarray) -> np.ndarray:
    """The Brier score of giving each patient the Kaplan-Meier curve of `everyone` who is scored.

    A fold's own curve would fit its few patients better than any forecast could.
    """
    return brier(sample, np.tile(everyone.survival(times).T, (len(sample.time), 1)), times)


def mean_over_time(scores: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.trapezoid(scores, times, axis=0) / np.ptp(times)


def observed_over_expected(
    sample: Sample, everyone: Sample, survival: np.ndarray, horizon: float
) -> np.ndarray:
    """The Kaplan-Meier chance of an event by `horizon`, over the mean predicted one. Ideally 1.

    A fold whose events all come later counts as 0, since leaving it out would raise the mean.
    """
    require_follow_up(sample, horizon)
    require_events(everyone, horizon)
    require_events(sample)
    if (survival == 1).all():
        raise Undefined("no event is predicted")
    expected = (1 - survival) @ sample.weights / sample.weights.sum(0)
    return divide(1 - sample.survival(horizon), expected)


def calibration_slope(sample: Sample, survival: np.ndarray, horizon: float) -> np.ndarray:
    """The slope of a censoring-weighted logistic regression of the status on its predicted logit.

    Ideally 1; below that, predictions are too extreme. It has Firth's penalty, without which a
    small fold's slope is far too high. A resample moves it by its patients' influences.
    """
    require_follow_up(sample, horizon)
    require_events(sample, horizon)
    outlived = sample.time > horizon
    case = sample.event & ~outlived
    predicted = logit(np.clip(1 - survival, 1e-9, 1 - 1e-9))
    require_variation(predicted[case | outlived])
    seen = sample.uncensored(np.minimum(sample.time, horizon))[:, 0]
    weights = divide(case | outlived, seen, 0)
    # They sum to the effective number of patients, against which the penalty counts.
    weights *= weights.sum() / (weights**2).sum()
    design = np.stack([np.ones_like(predicted), predicted - predicted.mean()])

    fit = np.zeros(2)
    for _ in range(50):
        chance = expit(fit @ design)
        spread = chance * (1 - chance)
        influence = np.linalg.pinv(design * weights * spread @ design.T) @ design * weights
        leverage = (design * influence).sum(axis=0) * spread
        gradient = design @ (weights * (case - chance) + leverage * (0.5 - chance))
        fit += np.linalg.pinv(design * (weights + leverage) * spread @ design.T) @ gradient
    # Residuals of their expected size: those of a fold with few events are too small.
    residuals = np.where(case, 1, -1) * np.sqrt(spread)
    return fit[1] + influence[1] * residuals @ (sample.weights - 1)
