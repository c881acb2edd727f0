"""What a fitted model says about patients."""

from dataclasses import dataclass, field

import numpy as np

from survbind.models.fitted import Fitted, unfitted
from survbind.survival import grid
from survbind.survival.curves import Curves


@dataclass(frozen=True)
class Prediction:
    """Survival curves, the training patients' median risk, and each modality's attention."""

    curves: Curves
    median_risk: float
    attention: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def risk(self) -> np.ndarray:
        return risk_of(self.curves)


def risk_of(curves: Curves) -> np.ndarray:
    """Minus the mean survival time, restricted to the last event seen in training."""
    return -curves.restricted_mean(curves.edges[-1])


class BaselineHazard(Fitted):
    """The hazard over time that turns log hazard ratios into curves."""

    def __init__(self) -> None:
        super().__init__()
        self.edges, self.rates, self.median_risk = unfitted(), unfitted(), unfitted()

    def fit(
        self, edges: np.ndarray, time: np.ndarray, event: np.ndarray, ratio: np.ndarray
    ) -> None:
        self.edges, self.rates = edges, grid.baseline_rates(edges, time, event, ratio)

    def fit_proportional(
        self,
        time: np.ndarray,
        event: np.ndarray,
        log_ratio: np.ndarray,
        edges: np.ndarray | None = None,
    ) -> None:
        """Fit it, and the median risk, to log hazard ratios that are one column."""
        self.fit(grid.hazard_edges(time, event) if edges is None else edges, time, event, log_ratio)
        self.remember_median(self.curves(log_ratio))

    def curves(self, log_ratio: np.ndarray) -> Curves:
        return Curves(self.edges, self.rates * np.exp(np.clip(log_ratio, -30, 30)))

    def predict(self, log_ratio: np.ndarray) -> Prediction:
        return Prediction(self.curves(log_ratio), float(self.median_risk))

    def remember_median(self, training: Curves) -> None:
        self.median_risk = np.array(np.median(risk_of(training)))
