"""Kaplan-Meier and Aalen-Johansen estimates, for many weightings of the same patients at once."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri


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

    def incidence(self, competing: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Aalen and Johansen's chance of the event by each time, and its delta-method variance.

        With nobody `competing`, they are one minus Kaplan-Meier, and Greenwood's variance.
        """
        at_risk = self._everyone_at_risk
        events, leaving = self.at_each_time(self.event), self.at_each_time(self.event | competing)
        before = _product_limit(leaving, at_risk)[:-1]
        steps = before * divide(events, at_risk, 0)
        chance = np.cumsum(steps, axis=0)

        def up_to_times(terms: np.ndarray) -> np.ndarray:
            totals = np.vstack([np.zeros(terms.shape[1]), np.cumsum(terms, axis=0)])
            return totals[np.searchsorted(self.times, times, side="right")]

        # The sum over j of a_j (F - F_j)^2 - 2 b_j (F - F_j) + c_j, expanded in powers of F.
        a = divide(leaving, at_risk * (at_risk - leaving), 0)
        b = divide(steps, at_risk, 0)
        c = b * before * divide(at_risk - events, at_risk, 0)
        estimate = up_to_times(steps)
        variance = (
            estimate**2 * up_to_times(a)
            - 2 * estimate * up_to_times(a * chance + b)
            + up_to_times(a * chance**2 + 2 * b * chance + c)
        )
        return np.minimum(estimate, 1), np.maximum(variance, 0)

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


def log_log_interval(chance: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A 95% interval that stays within 0 and 1. At either of those it has no width."""
    inside = np.where((chance > 0) & (chance < 1 - 1e-12), chance, np.nan)
    spread = np.exp(np.minimum(ndtri(0.975) * np.sqrt(variance) / (-inside * np.log(inside)), 50))
    low, high = (
        np.where(np.isnan(inside), chance, inside**power) for power in (spread, 1 / spread)
    )
    return low, high


def divide(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """`top / bottom` where `bottom` is positive."""
    result = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), float(otherwise))
    return np.divide(top, bottom, out=result, where=bottom > 0)


def _product_limit(leaving: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    steps = np.cumprod(1 - divide(leaving, at_risk, 0), axis=0)
    return np.vstack([np.ones(steps.shape[1]), steps])
