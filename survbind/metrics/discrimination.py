"""How well risks rank patients. Each function gives one value for each resample."""

from functools import cached_property

import numpy as np

from survbind.metrics.undefined import (
    Undefined,
    require_events,
    require_follow_up,
    require_variation,
)
from survbind.survival.kaplan_meier import Sample, divide


class Concordance:
    """The share of comparable pairs in which the earlier event has the higher risk.

    A pair is comparable if one patient has an event while the other is still observed and has
    none. Tied risks count as a half.
    """

    def __init__(self, sample: Sample, risk: np.ndarray) -> None:
        self.sample = sample
        self.risk = risk

    def harrell(self) -> np.ndarray:
        return self._ratio(self.sample.weights[self.sample.event])

    def uno(self, horizon: float) -> np.ndarray:
        """Events before `horizon` only, weighted by their inverse squared chance to be seen."""
        sample = self.sample
        require_events(sample, horizon)
        time = sample.time[sample.event]
        weights = divide(sample.event_weights[sample.event], sample.uncensored(time), 0)
        return self._ratio(weights * (time < horizon)[:, None])

    def _ratio(self, weights: np.ndarray) -> np.ndarray:
        require_events(self.sample)
        require_variation(self.risk)
        concordant, comparable = (np.einsum("er,er->r", weights, pairs) for pairs in self._pairs)
        if comparable[0] == 0:
            raise Undefined("no two patients are comparable")
        return divide(concordant, comparable)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """For each event and resample, the weight of its concordant and comparable partners.

        With the latest patients first, an event's partners are a prefix. As in a Fenwick tree, the
        prefix is a union of aligned blocks, one for each set bit of its length. All blocks of one
        size are sorted by risk together, and every resample shares that sort: O(n log n) each.
        """
        sample, count = self.sample, len(self.risk)
        lateness = 2 * np.searchsorted(sample.times, sample.time) + ~sample.event
        order = np.argsort(-lateness, kind="stable")
        prefix = np.searchsorted(-lateness[order], -lateness[sample.event], side="left")
        rank = np.unique(self.risk, return_inverse=True)[1]
        own_rank = rank[sample.event]
        weights = sample.weights[order].astype(np.int32)

        twice_concordant = np.zeros((len(prefix), weights.shape[1]), dtype=np.int32)
        for level in range(count.bit_length()):
            keys = (np.arange(count) >> level) * count + rank[order]
            by_key = np.argsort(keys)
            totals = _running_totals(weights[by_key])
            asking = np.flatnonzero((prefix >> level) & 1)
            block = (prefix[asking] >> level) - 1
            below, up_to = (
                np.searchsorted(keys[by_key], block * count + own_rank[asking], side)
                for side in ("left", "right")
            )
            twice_concordant[asking] += totals[below] + totals[up_to] - 2 * totals[block << level]
        return twice_concordant / 2, _running_totals(weights)[prefix].astype(np.float64)


def cumulative_auc(sample: Sample, risk: np.ndarray, horizon: float) -> np.ndarray:
    """The chance that a patient with an event by `horizon` outranks one who outlives it."""
    require_follow_up(sample, horizon)
    require_events(sample, horizon)
    require_variation(risk)
    cases = np.flatnonzero(sample.event & (sample.time <= horizon))
    controls = np.flatnonzero(sample.time > horizon)
    controls = controls[np.argsort(risk[controls])]
    totals = _running_totals(sample.weights[controls])
    below, up_to = (
        np.searchsorted(risk[controls], risk[cases], side) for side in ("left", "right")
    )
    case_weights = sample.event_weights[cases]
    outranked = (case_weights * (totals[below] + totals[up_to])).sum(0) / 2
    return divide(outranked, case_weights.sum(0) * totals[-1])


def _running_totals(weights: np.ndarray) -> np.ndarray:
    """Row `i` is the sum of the rows before `i`."""
    totals = np.zeros((len(weights) + 1, weights.shape[1]), dtype=weights.dtype)
    np.cumsum(weights, axis=0, out=totals[1:])
    return totals
