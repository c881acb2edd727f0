"""From the outputs of the linear path and the network to survival curves."""

import numpy as np
import torch

from survbind.data.patients import Patients
from survbind.models.base import member_mean
from survbind.models.fitted import Fitted, unfitted
from survbind.models.prediction import BaselineHazard
from survbind.models.recalibration import Blend
from survbind.models.survbind.objective import Objective, Targets
from survbind.privacy import FEWEST_PATIENTS
from survbind.survival import grid
from survbind.survival.curves import Curves
from survbind.survival.kaplan_meier import divide
from survbind.survival.risk_sets import RiskSets


class Readout(Fitted):
    """Takes `linear[patient, fit, interval]` from `TimeEffects`, and `network[patient, member, k]`.

    The baseline hazard and the linear path have fine intervals, and the network a few coarse ones,
    between `edges`. With recalibration, held-out patients set the weight of each path and the
    baseline, under a likelihood with no pseudo-labels. Without it, outputs are taken as they are.
    """

    def __init__(self, objective: Objective, recalibrate: bool) -> None:
        super().__init__()
        self.objective = objective
        self.recalibrate = recalibrate
        self.edges, self.intercept, self.centre = unfitted(), unfitted(), unfitted()
        self.ensemble_gain, self.typical_effects = np.ones(()), np.zeros(())
        self.blend = Blend()
        self.baseline = BaselineHazard()

    def cut_time(self, training: Patients) -> np.ndarray:
        """Choose both time grids, and give the edges of the finer."""
        time, event, intervals = training.time, training.event, self.objective.intervals
        fine = grid.hazard_edges(time, event, max(4, intervals))
        self.edges = grid.coarsened(fine, time[event], intervals)
        self.baseline.cut_time(fine if self.recalibrate else self.edges, time[event])
        return self.baseline.edges

    def start(self, training: Patients, linear: np.ndarray, held_out: np.ndarray) -> Targets:
        """What the network is trained on. At an output of zero, it predicts as the linear path."""
        time, event, fine = training.time, training.event, self.baseline.edges
        risk_sets = RiskSets(time, event, fine)
        log_ratio = np.broadcast_to(linear[:, 0], (len(time), len(fine) - 1))
        fit = risk_sets.likelihood(log_ratio[risk_sets.order])
        self.intercept = np.log(risk_sets.baseline(fit, self.edges))
        self.centre = np.zeros(1)

        # Time is counted in expected events, which is right for tied times too.
        expected = risk_sets.expected(fit)[np.argsort(risk_sets.order)] @ self._within
        offset = self._offset(linear)
        observed = expected / np.exp(offset[:, 0])
        interval = grid.interval_of(self.edges, time)
        return Targets.of(interval, event, observed, offset[:, -held_out.shape[1] :], held_out)

    def calibrate(
        self, training: Patients, linear: np.ndarray, network: np.ndarray, held_out: np.ndarray
    ) -> float:
        """Fit on each patient's outputs from members that held them out, and give the loss."""
        self.centre = network.mean(axis=0)
        unseen = held_out.any(axis=1)
        time, event = training.time[unseen], training.event[unseen]
        paths = self._paths(linear[unseen], network[unseen], held_out[unseen])
        loss = self.blend.fit(time, event, *paths, self.baseline.edges)

        # Noise flattens a fitted slope, and the mean of all members has less than a held-out one.
        # Intervals count one by one, since an effect that reverses would cancel in their mean.
        centred = (network - self.centre)[unseen]
        at_risk = time[:, None] >= self.edges[:-1]
        spread = (member_mean(centred, held_out[unseen]) ** 2)[at_risk].mean()
        noise = centred.var(axis=1)[at_risk].mean() / held_out.sum(axis=1).max()
        self.ensemble_gain = np.array(spread / max(spread - noise, spread / 2, 1e-12))

        if unseen.all():
            # Scaled to vary as much as the ensemble's output will.
            log_ratio = self.blend(paths[0], paths[1] * np.sqrt(self.ensemble_gain))
        else:
            # A fifth of the patients is too few for a hazard in every interval.
            time, event = training.time, training.event
            log_ratio = self.blend(*self._paths(linear, network))
        self.baseline.fit_rates(time, event, log_ratio)
        return loss

    def curves(
        self, linear: np.ndarray, network: np.ndarray, members: np.ndarray | None = None
    ) -> Curves:
        if self.recalibrate:
            return self.baseline.curves(self.blend(*self._paths(linear, network, members)))
        outputs = member_mean(network, members) + _linear(self._offset(linear), members)
        _, log_live = self.objective.log_chances(torch.from_numpy(outputs))
        return Curves(self.edges, -log_live.double().numpy() / np.diff(self.edges))

    @property
    def level(self) -> torch.Tensor:
        """Each member's log hazard for the average training patient."""
        return torch.from_numpy(np.atleast_2d(self.centre).mean(axis=1))

    @property
    def interval_shares(self) -> np.ndarray:
        """What each fine interval counts for in a mean over the coarse ones."""
        return (self._within / self._within.sum(axis=0)).mean(axis=1)

    def path_weights(self, members: np.ndarray | None = None) -> tuple[float, float]:
        """What the linear path and the network are multiplied by, in the log hazard."""
        linear, network = self.blend.weights
        return float(linear), float(network * (self.ensemble_gain if members is None else 1))

    def remember_typical(self, effects: np.ndarray, present: np.ndarray) -> None:
        """The mean of `effects[patient, member, modality]`, over those who have the modality."""
        count = present.sum(axis=0)
        self.typical_effects = divide(effects.sum(axis=0), count * (count >= FEWEST_PATIENTS), 0)

    def centred(self, effects: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Effects with the same sum, in which no modality has an offset that the others make up."""
        has = present[:, None]
        typical = self.typical_effects * has
        common = typical.sum(axis=-1, keepdims=True) / np.maximum(has.sum(-1, keepdims=True), 1)
        return effects - typical + common * has

    def shares(
        self,
        linear: np.ndarray,
        network: np.ndarray,
        present: np.ndarray,
        members: np.ndarray | None,
    ) -> np.ndarray:
        """Each modality's (last axis) share of what moves a patient's log hazard from the average.

        `linear` and `network` hold each modality's signed effect on that path.
        """
        weights, network = self.path_weights(members), self.centred(network, present)
        moved = weights[0] * _linear(linear, members) + weights[1] * member_mean(network, members)
        parts = (np.abs(moved) + 1e-12) * present
        return divide(parts, parts.sum(axis=1, keepdims=True), 0)

    @property
    def _within(self) -> np.ndarray:
        """Whether each fine interval (row) lies in each coarse one (column)."""
        coarse = grid.interval_of(self.edges, self.baseline.edges[1:])
        return coarse[:, None] == np.arange(len(self.edges) - 1)

    def _offset(self, linear: np.ndarray) -> np.ndarray:
        """The linear path's log cumulative hazard over each coarse interval."""
        if linear.shape[-1] > 1:
            linear = linear @ (self._within / self._within.sum(axis=0))
        return self.intercept + linear

    def _paths(
        self, linear: np.ndarray, network: np.ndarray, members: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return _linear(linear, members), self._network(network, members) @ self._within.T

    def _network(self, network: np.ndarray, members: np.ndarray | None) -> np.ndarray:
        gain = self.ensemble_gain if members is None else 1
        return gain * member_mean(network - self.centre, members)


def _linear(linear: np.ndarray, members: np.ndarray | None) -> np.ndarray:
    """New patients get the fit to all training patients, and not the mean of the members'."""
    if members is None or linear.shape[1] == 1:
        return linear[:, 0]
    return member_mean(linear[:, 1:], members)
