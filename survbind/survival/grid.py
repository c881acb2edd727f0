"""Time cut into intervals `(edges[k], edges[k + 1]]`. The last one has no end."""

import numpy as np


def quantile_edges(time: np.ndarray, event: np.ndarray, intervals: int) -> np.ndarray:
    """Zero, then quantiles of the event times up to the last. Ties give fewer intervals."""
    event_times = time[event & (time > 0)]
    quantiles = np.quantile(
        event_times, np.linspace(0, 1, intervals + 1)[1:], method="inverted_cdf"
    )
    return np.unique(np.append(0.0, quantiles))


def refine(edges: np.ndarray, time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """More edges, for a baseline hazard: up to 32 intervals, of about 10 events or more."""
    coarse = len(edges) - 1
    parts = int(np.clip(event.sum() // (10 * coarse), 1, max(1, 32 // coarse)))
    return np.union1d(edges, quantile_edges(time, event, coarse * parts))


def hazard_edges(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """The edges of a baseline hazard, for a model with no intervals of its own."""
    return refine(quantile_edges(time, event, 4), time, event)


def interval_of(edges: np.ndarray, time: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], time, side="left")


def exposure(edges: np.ndarray, time: np.ndarray) -> np.ndarray:
    """How long each patient (row) was observed in each interval (column)."""
    ends = np.append(edges[1:-1], np.inf)
    return np.clip(np.minimum(time[:, None], ends) - edges[:-1], 0, None)


def baseline_rates(
    edges: np.ndarray, time: np.ndarray, event: np.ndarray, log_ratio: np.ndarray
) -> np.ndarray:
    """The most likely hazard rate in each interval, given each patient's log hazard ratio in it."""
    events = np.bincount(interval_of(edges, time[event]), minlength=len(edges) - 1)
    return events / (exposure(edges, time) * np.exp(log_ratio)).sum(axis=0)
