"""Effects that fade, grow or reverse over time, where the events bear that out."""

import copy

import numpy as np

from survbind.data.patients import Patients
from survbind.models.fitted import Fitted, unfitted
from survbind.models.linear import LinearRisk
from survbind.models.linear_terms import Clinical
from survbind.survival.cox import CoxRegression
from survbind.survival.risk_sets import RiskSets

_WAVES = 4
_MOST_INPUTS = 24
# A prior that expects almost no change, with tails heavy enough to let a clear one through.
_TYPICAL_PENALTY, _CONFIDENCE = 1000.0, 1.0
_STRONG_EVIDENCE = 3.0  # a Bayes factor of 20, which proportional hazards seldom reach by chance


class TimeEffects(Fitted):
    """What is added to a proportional model's log hazard ratios in each interval of time.

    Its inputs are each modality's part in that model, and each clinical column. An input's effect
    is a sum of slow waves over the intervals, under a penalty of its own that the marginal
    likelihood chooses. Without strong evidence for them together, hazards stay proportional.
    """

    def __init__(self) -> None:
        super().__init__()
        self.chosen = unfitted()  # among the inputs
        self.weights = unfitted()  # [chosen input, fit, interval], with fits as in `LinearRisk`

    def fit(
        self,
        linear: LinearRisk,
        training: Patients,
        edges: np.ndarray,
        held_out: np.ndarray | None = None,
    ) -> None:
        """Fit to the patients that `linear` was fitted to, with the same `held_out`."""
        held_out = np.zeros((len(training), 0), bool) if held_out is None else held_out
        parts, columns = linear.by_modality(training), _columns(linear, training)
        if linear.terms and held_out.any(axis=1).all():
            scores = parts[np.arange(len(training)), 1 + held_out.argmax(axis=1)]
            usable = scores
        else:
            # A score of many features fits its own patients too well to be weighed on them.
            scores, narrow = parts[:, 0], {term.modality for term in _clinical(linear)}
            usable = scores * np.isin(linear.modalities, list(narrow))
        inputs, offset = np.hstack([usable, columns]), scores.sum(axis=1)
        time, event, intervals = training.time, training.event, len(edges) - 1

        # Slow waves count for more, as in a random walk. The first shape is the constant.
        waves = np.arange(min(1 + _WAVES, intervals))
        shapes = np.cos(np.pi * np.outer((np.arange(intervals) + 0.5) / intervals, waves))
        shapes /= np.maximum(waves, 1)
        self.chosen = _likeliest(inputs, offset, RiskSets(time, event, edges), shapes)
        self.weights = np.zeros((len(self.chosen), 1 + held_out.shape[1], intervals))
        if not len(self.chosen):
            return

        spread = inputs[:, self.chosen].std(axis=0)
        design, count = inputs[:, self.chosen] / spread, len(self.chosen)
        everyone = CoxRegression(design, time, event, offset, edges, shapes)
        overall, penalty = everyone.fit_by_evidence(
            np.tile(np.arange(count), len(waves)),
            np.full(count, _TYPICAL_PENALTY),
            np.full(count, _CONFIDENCE),
        )
        if everyone.log_bayes_factor(overall, penalty) < _STRONG_EVIDENCE:
            self.chosen, self.weights = self.chosen[:0], self.weights[:0]
            return
        fits = [overall] + [
            CoxRegression(design[own], time[own], event[own], offset[own], edges, shapes).fit(
                penalty, overall
            )
            for own in ~held_out.T
        ]
        self.weights = np.stack([everyone.effects(fit) / spread[:, None] for fit in fits], axis=1)

    def forward(self, linear: LinearRisk, patients: Patients) -> np.ndarray:
        """The log hazard ratios of `linear` with these effects, as `[patient, fit, interval]`."""
        parts = linear.by_modality(patients)
        proportional = parts.sum(axis=-1, keepdims=True)
        if not len(self.chosen):
            return proportional
        columns = np.repeat(_columns(linear, patients)[:, None], parts.shape[1], axis=1)
        inputs = np.concatenate([parts, columns], axis=-1)[..., self.chosen]
        return proportional + np.einsum("pfi,ifk->pfk", inputs, self.weights, optimize=True)

    def averaged(self, linear: LinearRisk, shares: np.ndarray) -> LinearRisk:
        """A copy of `linear` that gives their mean, in which intervals count by their `shares`."""
        averaged = copy.deepcopy(linear)
        if len(self.chosen):
            widths = [len(linear.modalities), *(len(term.centre) for term in _clinical(linear))]
            means = np.zeros((sum(widths), self.weights.shape[1]))
            means[self.chosen] = self.weights @ shares
            of_modalities, *of_columns = np.split(means, np.cumsum(widths)[:-1])
            for term in averaged.terms:
                gain = 1 + of_modalities[linear.modalities.index(term.modality)]
                term.weights = term.weights * gain
            for term, own in zip(_clinical(averaged), of_columns, strict=True):
                term.weights = term.weights + own
        return averaged


def _clinical(linear: LinearRisk) -> list[Clinical]:
    return [term for term in linear.terms if type(term) is Clinical]


def _columns(linear: LinearRisk, patients: Patients) -> np.ndarray:
    blocks = [term.centred(patients.inputs[term.modality]) for term in _clinical(linear)]
    return np.hstack([np.empty((len(patients), 0)), *blocks])


def _likeliest(
    inputs: np.ndarray, offset: np.ndarray, risk_sets: RiskSets, shapes: np.ndarray
) -> np.ndarray:
    """The inputs whose Schoenfeld residuals drift most, since the cost grows with their square."""
    varying = np.flatnonzero(inputs.std(axis=0) > 1e-9) if len(shapes) > 1 else np.empty(0, int)
    fit = risk_sets.likelihood(np.repeat(offset[risk_sets.order, None], len(shapes), axis=1))
    drift = inputs[np.ix_(risk_sets.order, varying)].T @ risk_sets.gradient(fit) @ shapes[:, 1:]
    strength = (drift**2).sum(axis=1) / inputs[:, varying].var(axis=0)
    return np.sort(varying[np.argsort(-strength, kind="stable")[:_MOST_INPUTS]])
