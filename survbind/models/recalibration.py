"""Weighing the linear path against the network, on patients that neither has seen."""

import numpy as np
from scipy.optimize import minimize

from survbind.models.fitted import Fitted
from survbind.survival import grid

_LINEAR_PRIOR_PRECISION = 10.0
_LEAST_WEIGHT = 0.1  # so that a model with no signal still ranks patients
_CHANCE_GAIN = 3.0  # in log likelihood; on noise, the best of many epochs seldom gains more


class Blend(Fitted):
    """`log hazard ratio = weights[0] * linear + weights[1] * network`."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = np.ones(2)

    def forward(self, linear: np.ndarray, network: np.ndarray) -> np.ndarray:
        return self.weights[0] * linear[:, None] + self.weights[1] * network

    def fit(
        self,
        edges: np.ndarray,
        time: np.ndarray,
        event: np.ndarray,
        linear: np.ndarray,
        network: np.ndarray,
    ) -> float:
        """Maximise the piecewise-exponential likelihood, and give the loss for each patient.

        `network` has a column for each interval. Beside a linear path, its weight is then shrunk
        by the share of its gain that chance explains, as in the James-Stein estimator.
        """
        interval = grid.interval_of(edges, time[event])
        events = np.bincount(interval, minlength=len(edges) - 1)
        exposure = grid.exposure(edges, time)
        paths = np.stack([np.broadcast_to(linear[:, None], network.shape), network])
        at_events = paths[:, np.flatnonzero(event), interval].sum(axis=1)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_ratio = np.einsum("w,wpk->pk", weights, paths)
            at_risk = exposure * np.exp(np.clip(log_ratio, -100, 100))
            rates = np.maximum(events, 1e-12) / np.maximum(at_risk.sum(axis=0), 1e-300)
            pull = np.array([_LINEAR_PRIOR_PRECISION * (weights[0] - 1), 0.0])
            value = (
                events @ (1 - np.log(rates)) - weights @ at_events + pull[0] * (weights[0] - 1) / 2
            )
            return value, np.einsum("wpk,pk->w", paths, at_risk * rates) - at_events + pull

        def best(lowest: float, highest: float) -> tuple[np.ndarray, float]:
            bounds = [(_LEAST_WEIGHT, 4.0), (lowest, highest)]
            found = minimize(loss, [1.0, lowest], jac=True, bounds=bounds, method="L-BFGS-B")
            return found.x, found.fun

        self.weights, blended = best(0.0 if linear.any() else _LEAST_WEIGHT, 4.0)
        if linear.any():
            gain = best(0.0, 0.0)[1] - blended
            trusted = self.weights[1] * (1 - _CHANCE_GAIN / max(gain, _CHANCE_GAIN))
            self.weights, _ = best(trusted, trusted)
        return blended / len(time)
