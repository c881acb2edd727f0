"""Cox's likelihood, for hazard ratios that may change over time and for heavily tied times."""

from dataclasses import dataclass

import numpy as np

from survbind.survival.grid import interval_of


@dataclass(frozen=True)
class Likelihood:
    """The likelihood of some log hazard ratios, under the baseline hazard that suits them best.

    Args:
        loss: Minus its log.
        jumps: The baseline's cumulative hazard at each distinct event time, over `exp(-shift)`.
        ratio: The hazard ratios `[patient, interval]`, over `exp(shift)`.
        survived: The cumulative hazard that each patient lived through in each interval.
        fatal: What each event adds to that, at its own time.
        curvature: The derivative of `fatal` by the log hazard ratio.
    """

    loss: float
    shift: float
    jumps: np.ndarray
    ratio: np.ndarray
    survived: np.ndarray
    fatal: np.ndarray
    curvature: np.ndarray


class RiskSets:
    """Who is at risk at each event. Every array has the patients in `order`: the latest first.

    With no ties, this is Cox's partial likelihood. Where `d` events share a time, each has the log
    likelihood `(log x - x) / d + (1 - 1 / d) log(1 - exp(-x))`, for its cumulative hazard `x` at
    that time. That is near Efron's for a few ties. For times in whole months or years it tends to
    Prentice and Gloeckler's grouped model, where Breslow's would flatten every effect.

    Args:
        time: Each patient's time to the event or to censoring.
        event: Whether it was the event.
        edges: Of the intervals between which hazard ratios may change. By default they never do.
    """

    def __init__(
        self, time: np.ndarray, event: np.ndarray, edges: np.ndarray | None = None
    ) -> None:
        self.order = np.lexsort((event, -time))
        self._events = np.flatnonzero(event[self.order])
        negated, self._first, self._time_of, self._ties = np.unique(
            -time[self.order][self._events],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        self.times = -negated
        self._survivors = self._events[self._first]  # so many patients outlive each time
        self._interval = interval_of(np.zeros(2) if edges is None else edges, self.times)
        self._at_events = self._events, self._interval[self._time_of]

    def likelihood(self, log_ratio: np.ndarray) -> Likelihood:
        """`log_ratio` is `[patient, interval]`."""
        shift = log_ratio.max()
        ratio = np.exp(np.maximum(log_ratio - shift, -300))
        surviving = np.cumsum(ratio, axis=0)[self._survivors - 1, self._interval]
        surviving[self._survivors == 0] = 0
        own, tied = ratio[self._at_events], 1 - 1 / self._ties[self._time_of]

        # Newton's method rises steadily from Breslow's estimate, which is exact with no ties.
        jumps = self._ties / (surviving + self._by_time(own))
        for _ in range(50):
            hazard = np.clip(jumps[self._time_of] * own, 1e-300, 700)
            odds = hazard / np.expm1(hazard)
            fatal = (1 - tied) * hazard + tied * (1 - odds)
            curvature = (1 - tied) * hazard + tied * odds * np.maximum(hazard + odds - 1, 0)
            lacking = self._ties - jumps * surviving - self._by_time(fatal)
            if np.abs(lacking).max(initial=0) < 1e-8:
                break
            jumps = jumps * (1 + lacking / (jumps * surviving + self._by_time(curvature)))

        of_events = (1 - tied) * (np.log(hazard) - hazard) + tied * np.log(-np.expm1(-hazard))
        steps = np.zeros((len(ratio) + 1, ratio.shape[1]))
        steps[self._survivors, self._interval] = jumps
        survived = ratio * np.cumsum(steps[:0:-1], axis=0)[::-1]
        loss = jumps @ surviving - of_events.sum()
        return Likelihood(loss, shift, jumps, ratio, survived, fatal, curvature)

    def expected(self, fit: Likelihood) -> np.ndarray:
        """The events expected of each patient (row) in each interval (column), while observed."""
        return self._added_at_events(fit.survived, fit.fatal)

    def gradient(self, fit: Likelihood) -> np.ndarray:
        """The loss's derivative by each log hazard ratio."""
        return self._added_at_events(fit.survived, fit.fatal - 1)

    def hessians(self, fit: Likelihood, design: np.ndarray) -> np.ndarray:
        """Its second derivatives by each interval's weights of `design[patient, column]`."""
        spread = np.sqrt(self._added_at_events(fit.survived, fit.curvature))
        design = np.column_stack([design, np.ones(len(design))])
        of_events = np.add.reduceat(fit.curvature[:, None] * design[self._events], self._first)
        hessians = np.zeros((spread.shape[1], design.shape[1] - 1, design.shape[1] - 1))
        for interval in np.unique(self._interval):
            own, ratio = self._interval == interval, fit.ratio[:, interval]
            survivors = self._survivors[own]
            start, stop = survivors[0], survivors[-1] + self._ties[own][-1]
            parts = ratio[:start] @ design[:start], ratio[start:stop, None] * design[start:stop]
            surviving = np.cumsum(np.vstack(parts), axis=0)[survivors - start]
            sums = fit.jumps[own, None] * surviving + of_events[own]
            means = sums[:, :-1] / np.sqrt(sums[:, -1:])
            scaled = design[:stop, :-1] * spread[:stop, interval, None]
            hessians[interval] = scaled.T @ scaled - means.T @ means
        return hessians

    def baseline(self, fit: Likelihood, edges: np.ndarray) -> np.ndarray:
        """The baseline's cumulative hazard over each interval, up to the last of the `edges`."""
        jumps = fit.jumps * np.exp(-fit.shift) * (self.times <= edges[-1])
        return np.maximum(np.bincount(interval_of(edges, self.times), jumps, len(edges) - 1), 1e-9)

    def _by_time(self, of_events: np.ndarray) -> np.ndarray:
        return np.bincount(self._time_of, of_events, len(self.times))

    def _added_at_events(self, values: np.ndarray, of_events: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[self._at_events] += of_events
        return values
