"""Ridge Cox regression with Breslow's ties, and penalties chosen by marginal likelihood."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve


class CoxRegression:
    """The partial likelihood of one design matrix."""

    def __init__(self, design: np.ndarray, time: np.ndarray, event: np.ndarray) -> None:
        latest_first = np.argsort(-time, kind="stable")
        self.design = design[latest_first]
        self.event = event[latest_first]
        # Everyone up to this position is at risk at an event.
        descending = -time[latest_first]
        self._last_at_risk = np.searchsorted(descending, descending[self.event], side="right") - 1

    def fit(self, penalty: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The weights that minimise `-log likelihood + sum(penalty * weights**2) / 2`."""
        weights = np.zeros(len(penalty)) if start is None else start
        for _ in range(50):
            previous = weights
            weights, _ = self._newton_step(weights, penalty)
            if np.abs(weights - previous).max(initial=0) < 1e-6:
                break
        return weights

    def fit_by_evidence(
        self, block: np.ndarray, typical: np.ndarray, confidence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and penalties, with one penalty for all the columns of a block.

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

    def _loss(self, weights: np.ndarray, penalty: np.ndarray) -> float:
        score = self.design @ weights
        log_at_risk = np.logaddexp.accumulate(score)[self._last_at_risk]
        return log_at_risk.sum() - score[self.event].sum() + penalty @ weights**2 / 2

    def _newton_step(
        self, weights: np.ndarray, penalty: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, bool]]:
        score = self.design @ weights
        ratio = np.exp(np.maximum(score - score.max(), -300))
        at_risk = np.cumsum(ratio)[self._last_at_risk]
        mean = (
            np.cumsum(ratio[:, None] * self.design, axis=0)[self._last_at_risk] / at_risk[:, None]
        )
        increments = np.bincount(self._last_at_risk, 1 / at_risk, len(ratio))
        expected = ratio * np.cumsum(increments[::-1])[::-1]

        gradient = self.design.T @ (expected - self.event) + penalty * weights
        scaled = self.design * np.sqrt(expected)[:, None]
        factor = cho_factor(scaled.T @ scaled - mean.T @ mean + np.diag(penalty))
        step = cho_solve(factor, gradient)
        loss = self._loss(weights, penalty)
        while self._loss(weights - step, penalty) > loss + 1e-9:
            step /= 2
        return weights - step, factor
