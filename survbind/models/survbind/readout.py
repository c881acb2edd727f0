"""From the outputs of the linear path and the network to survival curves."""

import numpy as np
import torch

from survbind.data.patients import Patients
from survbind.models.base import member_mean
from survbind.models.fitted import Fitted, unfitted
from survbind.models.prediction import BaselineHazard
from survbind.models.recalibration import Blend
from survbind.models.survbind.objective import Objective
from survbind.survival import grid
from survbind.survival.curves import Curves
from survbind.survival.kaplan_meier import divide


class Readout(Fitted):
    """Takes the output of `LinearRisk`, and `network[patient, member, interval]`.

    With recalibration, held-out patients set the weight of each path and a finer baseline hazard,
    under a likelihood with no pseudo-labels. Without it, the outputs are taken as they are.
    """

    def __init__(self, objective: Objective, recalibrate: bool) -> None:
        super().__init__()
        self.objective = objective
        self.recalibrate = recalibrate
        self.edges, self.intercept, self.centre = unfitted(), unfitted(), unfitted()
        self.ensemble_gain, self.typical_effects = np.ones(()), np.zeros(())
        self.blend = Blend()
        self.baseline = BaselineHazard()

    def start(self, training: Patients, linear: np.ndarray) -> None:
        """Choose the time grid, and the hazards at which training starts."""
        time, event = training.time, training.event
        self.edges = grid.quantile_edges(time, event, self.objective.intervals)
        rates = grid.baseline_rates(self.edges, time, event, linear[:, :1])
        self.intercept = np.log(rates * np.diff(self.edges))
        self.centre = np.zeros(1)

    def offset(self, linear: np.ndarray) -> np.ndarray:
        return self.intercept + linear[:, 1:, None]

    def calibrate(
        self, training: Patients, linear: np.ndarray, network: np.ndarray, held_out: np.ndarray
    ) -> float:
        """Fit on each patient's outputs from members that held them out, and give the loss."""
        self.centre = network.mean(axis=0)
        edges = self.baseline.edges = grid.refine(self.edges, training.time, training.event)
        unseen = held_out.any(axis=1)
        time, event = training.time[unseen], training.event[unseen]
        paths = self._paths(linear[unseen], network[unseen], held_out[unseen])
        loss = self.blend.fit(edges, time, event, *paths)

        # Noise flattens a fitted slope, and the mean of all members has less than a held-out one.
        shared = (network - self.centre).mean(axis=2)
        spread = member_mean(shared[unseen], held_out[unseen]).var()
        noise = shared.var(axis=1).mean() / held_out.sum(axis=1).max()
        self.ensemble_gain = np.array(spread / max(spread - noise, spread / 2, 1e-12))

        if unseen.all():
            # Scaled to vary as much as the ensemble's output will.
            log_ratio = self.blend(paths[0], paths[1] * np.sqrt(self.ensemble_gain))
        else:
            # A fifth of the patients is too few for a hazard in every interval.
            time, event = training.time, training.event
            log_ratio = self.blend(*self._paths(linear, network))
        self.baseline.fit(edges, time, event, log_ratio)
        return loss

    def curves(
        self, linear: np.ndarray, network: np.ndarray, members: np.ndarray | None = None
    ) -> Curves:
        if self.recalibrate:
            return self.baseline.curves(self.blend(*self._paths(linear, network, members)))
        outputs = member_mean(network, members) + self.intercept + _linear(linear, members)[:, None]
        _, log_live = self.objective.log_chances(torch.from_numpy(outputs))
        return Curves(self.edges, -log_live.double().numpy() / np.diff(self.edges))

    @property
    def level(self) -> torch.Tensor:
        """Each member's log hazard for the average training patient."""
        return torch.from_numpy(np.atleast_2d(self.centre).mean(axis=1))

    def path_weights(self, members: np.ndarray | None = None) -> tuple[float, float]:
        """What the linear path and the network are multiplied by, in the log hazard."""
        linear, network = self.blend.weights
        return float(linear), float(network * (self.ensemble_gain if members is None else 1))

    def remember_typical(self, effects: np.ndarray, present: np.ndarray) -> None:
        """The mean of `effects[patient, member, modality]`, over those who have the modality."""
        self.typical_effects = effects.sum(axis=0) / np.maximum(present.sum(axis=0), 1)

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

    def _paths(
        self, linear: np.ndarray, network: np.ndarray, members: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        coarse = grid.interval_of(self.edges, self.baseline.edges[1:])
        return _linear(linear, members), self._network(network, members)[:, coarse]

    def _network(self, network: np.ndarray, members: np.ndarray | None) -> np.ndarray:
        gain = self.ensemble_gain if members is None else 1
        return gain * member_mean(network - self.centre, members)


def _linear(linear: np.ndarray, members: np.ndarray | None) -> np.ndarray:
    """New patients get the fit to all training patients, which is the ridge Cox baseline."""
    return linear[:, 0] if members is None else member_mean(linear[:, 1:], members)
