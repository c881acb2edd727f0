"""Time cut into intervals `(edges[k], edges[k + 1]]`. The last one has no end."""

import numpy as np

from survbind.privacy import FEWEST_PATIENTS

_EVENTS_AN_INTERVAL = 10
_MOST_INTERVALS = 32
_RUNGS_A_DOUBLING = 16


def hazard_edges(time: np.ndarray, event: np.ndarray, fewest: int = 4) -> np.ndarray:
    """Zero, then about even quantiles of the event times, then the end of follow-up.

    Edges are shared with the model, so none is one patient's time, and every interval has five
    events.

    Args:
        time: Each patient's time to the event or to censoring.
        event: Whether it was the event.
        fewest: The intervals to aim for, however few the events. Ties give fewer.
    """
    end = follow_up(time)
    events = np.sort(time[event & (time <= end)])
    edges = [0.0]
    if len(later := events[events > 0]):
        count = max(fewest, min(len(later) // _EVENTS_AN_INTERVAL, _MOST_INTERVALS))
        quantiles = np.quantile(later, np.arange(1, count) / count, method="inverted_cdf")
        # Follow-up can go on long after the events have ceased.
        passed = 0
        for at in np.unique(np.append(quantiles, later[-FEWEST_PATIENTS:][0])):
            reached = int(np.searchsorted(events, edge := _shareable(at, events), side="right"))
            if min(reached - passed, len(events) - reached) >= FEWEST_PATIENTS:
                edges, passed = [*edges, edge], reached
    return np.array([*edges, end])


def coarsened(edges: np.ndarray, event_times: np.ndarray, intervals: int) -> np.ndarray:
    """Some of the `edges`, which cut the `event_times` into up to that many even `intervals`."""
    reached = np.append(0, np.cumsum(event_shares(edges, event_times)))
    nearest = np.abs(reached[:, None] - np.linspace(0, 1, intervals + 1)).argmin(axis=0)
    return edges[np.unique([*nearest[:-1], len(edges) - 1])]


def follow_up(time: np.ndarray) -> float:
    """A time that five patients reached."""
    return _shareable(np.sort(time[time > 0])[-FEWEST_PATIENTS:][0], time)


def event_shares(edges: np.ndarray, event_times: np.ndarray) -> np.ndarray:
    """The share of the events that falls in each interval."""
    counts = np.bincount(interval_of(edges, event_times), minlength=len(edges) - 1)
    return counts / counts.sum()


def interval_of(edges: np.ndarray, time: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], time, side="left")


def exposure(edges: np.ndarray, time: np.ndarray) -> np.ndarray:
    """How long each patient (row) was observed in each interval (column)."""
    ends = np.append(edges[1:-1], np.inf)
    return np.clip(np.minimum(time[:, None], ends) - edges[:-1], 0, None)


def _shareable(at: float, times: np.ndarray) -> float:
    """The time itself if five patients share it, or else the rung below it on a fixed ladder."""
    if (times == at).sum() >= FEWEST_PATIENTS:
        return float(at)
    rung = np.floor(_RUNGS_A_DOUBLING * np.log2(at) - 0.5) + 0.5
    return float(2 ** (rung / _RUNGS_A_DOUBLING))
