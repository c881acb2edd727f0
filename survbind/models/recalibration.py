"""Weighing the linear path against the network, on patients that neither has seen."""

import numpy as np
from scipy.optimize import minimize

from survbind.models.fitted import Fitted
from survbind.survival.risk_sets import RiskSets

_LINEAR_PRIOR_PRECISION = 10.0
_LEAST_WEIGHT = 0.1  # so that a model with no signal still ranks patients
_CHANCE_GAIN = 3.0  # in log likelihood; on noise, the best of many epochs seldom gains more


class Blend(Fitted):
    """`log hazard ratio = weights[0] * linear + weights[1] * network`."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = np.ones(2)

    def forward(self, linear: np.ndarray, network: np.ndarray) -> np.ndarray:
        return self.weights[0] * linear + self.weights[1] * network

    def fit(
        self,
        time: np.ndarray,
        event: np.ndarray,
        linear: np.ndarray,
        network: np.ndarray,
        edges: np.ndarray | None = None,
        linear_evidence: float = 0.0,
    ) -> float:
        """Maximise Cox's likelihood, and give the loss for each patient.

        Each path has a row for each patient, and one column or one for each interval of `edges`.
        Beside a linear path, the network's weight is then shrunk by the share of its gain that
        chance explains, as in the James-Stein estimator. `linear_evidence` is the precision with
        which other patients have already put the linear path's weight at 1.
        """
        paths = np.stack(np.broadcast_arrays(linear, network))
        risk_sets = RiskSets(time, event, edges if paths.shape[2] > 1 else None)
        paths, precision = paths[:, risk_sets.order], _LINEAR_PRIOR_PRECISION + linear_evidence

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            fit = risk_sets.likelihood(np.tensordot(weights, paths, 1))
            pull = np.array([precision * (weights[0] - 1), 0.0])
            gradient = np.tensordot(paths, risk_sets.gradient(fit), 2)
            return fit.loss + pull[0] * (weights[0] - 1) / 2, gradient + pull

        def best(lowest: float, highest: float) -> tuple[np.ndarray, float]:
            bounds = [(_LEAST_WEIGHT, 4.0), (lowest, highest)]
            found = minimize(
                loss, [1.0, lowest], jac=True, bounds=bounds, options={"gtol": 1e-2, "ftol": 1e-9}
            )
            return found.x, found.fun

        self.weights, blended = best(0.0 if linear.any() else _LEAST_WEIGHT, 4.0)
        if linear.any():
            gain = best(0.0, 0.0)[1] - blended
            trusted = self.weights[1] * (1 - _CHANCE_GAIN / max(gain, _CHANCE_GAIN))
            self.weights, _ = best(trusted, trusted)
        return blended / len(time)
