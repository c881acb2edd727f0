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


def null_brier(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The Brier score of giving every patient these patients' own Kaplan-Meier curve."""
    always = np.ones((len(sample.time), len(times)))
    survival = sample.survival(times)
    return survival**2 * brier(sample, always, times) + (1 - survival) ** 2 * brier(
        sample, 0 * always, times
    )


def mean_over_time(scores: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.trapezoid(scores, times, axis=0) / np.ptp(times)


def observed_over_expected(sample: Sample, survival: np.ndarray, horizon: float) -> np.ndarray:
    """The Kaplan-Meier chance of an event by `horizon`, over the mean predicted one. Ideally 1."""
    require_follow_up(sample, horizon)
    require_events(sample, horizon)
    if (survival == 1).all():
        raise Undefined("no event is predicted")
    expected = (1 - survival) @ sample.weights / sample.weights.sum(0)
    return divide(1 - sample.survival(horizon), expected)


def calibration_slope(sample: Sample, survival: np.ndarray, horizon: float) -> np.ndarray:
    """The slope of a censoring-weighted logistic regression of the status on its predicted logit.

    Ideally 1; below that, predictions are too extreme. Each resample takes one Newton step from
    the fit to the first.
    """
    require_follow_up(sample, horizon)
    require_events(sample, horizon)
    outlived = sample.time > horizon
    case = sample.event & ~outlived
    predicted = logit(np.clip(1 - survival, 1e-9, 1 - 1e-9))
    require_variation(predicted)
    lowest, highest = (
        np.array([f(predicted[g]) for g in (case, outlived)]) for f in (np.min, np.max)
    )
    if lowest.max() >= highest.min():
        raise Undefined("the predictions separate the events from the rest completely")
    weights = np.where(
        outlived[:, None],
        divide(sample.weights, sample.uncensored(horizon), 0),
        sample.event_weights,
    )
    design = np.stack([np.ones_like(predicted), predicted - predicted.mean()])

    def newton_step(fit: np.ndarray, weights: np.ndarray) -> np.ndarray:
        chance = expit(fit @ design)
        gradient = (design * (case - chance)) @ weights
        curvature = (design[:, None] * design * chance * (1 - chance)) @ weights
        return fit + (np.linalg.pinv(curvature.T) @ gradient.T[..., None])[..., 0]

    fit = np.zeros(2)
    for _ in range(25):
        fit = newton_step(fit, weights[:, :1])[0]
    return newton_step(fit, weights)[:, 1]
