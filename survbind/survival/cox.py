"""Ridge Cox regression, with penalties chosen by marginal likelihood."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from survbind.survival.risk_sets import Likelihood, RiskSets


class CoxRegression:
    """The likelihood of one design matrix.

    Args:
        design: `[patient, column]`.
        time: Each patient's time to the event or to censoring.
        event: Whether it was the event.
        offset: Each patient's log hazard ratio at weights of zero.
        edges: Of the intervals between which a column's effect may change.
        shapes: `[interval, shape]`. The effect is a weighted sum of these, so there is a weight
            for each shape and column, in that order. The default is one constant shape.
    """

    def __init__(
        self,
        design: np.ndarray,
        time: np.ndarray,
        event: np.ndarray,
        offset: np.ndarray | None = None,
        edges: np.ndarray | None = None,
        shapes: np.ndarray | None = None,
    ) -> None:
        self.risk_sets = RiskSets(time, event, edges)
        self.design = design[self.risk_sets.order]
        self.offset = 0.0 if offset is None else offset[self.risk_sets.order, None]
        self.shapes = np.ones((1, 1)) if shapes is None else shapes

    def fit(self, penalty: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The weights that minimise `-log likelihood + sum(penalty * weights**2) / 2`."""
        weights = np.zeros(len(penalty)) if start is None else start
        for _ in range(50):
            previous = weights
            weights, _ = self._newton_step(weights, penalty)
            # The error that is left is about the square of the last step.
            if np.abs(weights - previous).max(initial=0) < 1e-3:
                break
        return weights

    def fit_by_evidence(
        self, block: np.ndarray, typical: np.ndarray, confidence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and penalties, with one penalty for all the weights of a block.

        Each penalty maximises the Laplace approximation to the marginal likelihood, by MacKay's
        fixed point. A prior that is worth `confidence` well-determined weights pulls it towards
        the block's `typical` penalty, which keeps it steady when events are few.
        """
        penalty, weights = typical, np.zeros(len(block))
        for _ in range(50):
            weights, factor = self._newton_step(weights, penalty[block])
            variance = np.diag(cho_solve(factor, np.eye(len(block))))
            determined = np.bincount(block, 1 - penalty[block] * variance, len(typical))
            size = np.bincount(block, weights**2, len(typical))
            previous, penalty = penalty, (determined + confidence) / (size + confidence / typical)
            if np.allclose(penalty, previous, rtol=0.02):
                break
        return self.fit(penalty[block], weights), penalty[block]

    def log_bayes_factor(self, weights: np.ndarray, penalty: np.ndarray) -> float:
        """The evidence for the fitted `weights` under `penalty`, against weights of zero."""
        gain = self._likelihood(0 * weights).loss - self._likelihood(weights).loss
        _, (factor, _) = self._newton_step(weights, penalty)
        complexity = np.log(np.diag(factor)).sum() - np.log(penalty).sum() / 2
        return gain - penalty @ weights**2 / 2 - complexity

    def effects(self, weights: np.ndarray) -> np.ndarray:
        """Each column's (row) log hazard ratio in each interval (column)."""
        return weights.reshape(self.shapes.shape[1], self.design.shape[1]).T @ self.shapes.T

    def _likelihood(self, weights: np.ndarray) -> Likelihood:
        return self.risk_sets.likelihood(self.offset + self.design @ self.effects(weights))

    def _newton_step(
        self, weights: np.ndarray, penalty: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, bool]]:
        fit, shapes = self._likelihood(weights), self.shapes
        gradient = (shapes.T @ self.risk_sets.gradient(fit).T @ self.design).ravel()
        hessian = np.einsum(
            "kab,kcd->acbd",
            shapes[:, :, None] * shapes[:, None],
            self.risk_sets.hessians(fit, self.design),
            optimize=len(shapes) > 1,
        ).reshape(len(weights), len(weights))
        factor = cho_factor(hessian + np.diag(penalty))
        step = cho_solve(factor, gradient + penalty * weights)
        loss = fit.loss + penalty @ weights**2 / 2
        while self._likelihood(new := weights - step).loss + penalty @ new**2 / 2 > loss + 1e-6:
            step /= 2
        return new, factor
