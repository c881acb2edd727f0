"""The outcome of a metric that has no value."""

import numpy as np

from survbind.survival.kaplan_meier import Sample


class Undefined(Exception):
    """The metric has no value on these patients, for the reason in the message."""


def require_variation(prediction: np.ndarray) -> None:
    if np.ptp(prediction) == 0:
        raise Undefined("every patient has the same prediction")


def require_follow_up(sample: Sample, horizon: float) -> None:
    if not (sample.time > horizon).any():
        raise Undefined(f"no patient was followed beyond {horizon:g}")


def require_events(sample: Sample, horizon: float = np.inf) -> None:
    if not (sample.event & (sample.time <= horizon)).any():
        raise Undefined("there are no events" + (f" by {horizon:g}" if horizon < np.inf else ""))
