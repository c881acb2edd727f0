"""Kaplan-Meier estimates, for many weightings of the same patients at once."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array


class Sample:
    """Outcomes, with a column of `weights` for each resample: how often it holds each patient."""

    def __init__(
        self, time: np.ndarray, event: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        self.time = np.asarray(time, dtype=np.float64)
        self.event = np.asarray(event, dtype=bool)
        self.weights = np.ones((len(self.time), 1)) if weights is None else weights
        self.times, self._position = np.unique(self.time, return_inverse=True)

    def survival(self, times: np.ndarray | float) -> np.ndarray:
        """The chance of no event up to and including each time, in each resample."""
        return self._survival[np.searchsorted(self.times, times, side="right")]

    def uncensored(self, times: np.ndarray | float) -> np.ndarray:
        """The same for censoring. At a tied time, events come first."""
        return self._uncensored[np.searchsorted(self.times, times, side="right")]

    @cached_property
    def event_weights(self) -> np.ndarray:
        """Each event's weight over its chance of being observed, and zero for the censored."""
        return divide(self.weights * self.event[:, None], self.uncensored(self.time), 0)

    def at_each_time(self, chosen: np.ndarray) -> np.ndarray:
        """The total weight of the chosen patients at each distinct time."""
        rows = np.flatnonzero(chosen)
        shape = len(self.times), len(self.time)
        return csr_array((np.ones(len(rows)), (self._position[rows], rows)), shape) @ self.weights

    def at_risk(self, chosen: np.ndarray) -> np.ndarray:
        return np.cumsum(self.at_each_time(chosen)[::-1], axis=0)[::-1]

    @cached_property
    def _everyone_at_risk(self) -> np.ndarray:
        return self.at_risk(np.ones_like(self.event))

    @cached_property
    def _survival(self) -> np.ndarray:
        return _product_limit(self.at_each_time(self.event), self._everyone_at_risk)

    @cached_property
    def _uncensored(self) -> np.ndarray:
        remaining = self._everyone_at_risk - self.at_each_time(self.event)
        return _product_limit(self.at_each_time(~self.event), remaining)


def divide(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """`top / bottom` where `bottom` is positive."""
    result = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), float(otherwise))
    return np.divide(top, bottom, out=result, where=bottom > 0)


def _product_limit(leaving: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    steps = np.cumprod(1 - divide(leaving, at_risk, 0), axis=0)
    return np.vstack([np.ones(steps.shape[1]), steps])
